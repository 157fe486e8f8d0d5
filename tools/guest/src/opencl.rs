// SPDX-License-Identifier: MIT

//! OpenCL in a guest: registers the driver, and carries its compiles to the host and back.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, thread};

use vnpu_ptx::opencl::remote;

use crate::module::RUN;
use crate::wire::{Frame, Kind, Sender, COMPILER_PORT, LIMIT};

/// The folder in which the guest's OpenCL loader looks for drivers. Some loaders need the slash.
pub(crate) fn vendors() -> String {
    format!("{RUN}/vendors/")
}

/// The guest's side, which lasts as long as init does.
pub(crate) fn start_in_guest() -> io::Result<()> {
    let driver = env::current_exe()?.with_file_name("libvnpu_opencl.so");
    fs::create_dir_all(vendors())?;
    fs::write(
        vendors() + "vnpu.icd",
        [driver.as_os_str().as_bytes(), b"\n"].concat(),
    )?;

    let path = Path::new(RUN).join(COMPILER_PORT);
    let port = Arc::new(Mutex::new(
        File::options().read(true).write(true).open(path)?,
    ));
    let listener = UnixListener::bind(remote::SOCKET)?;
    fs::set_permissions(remote::SOCKET, Permissions::from_mode(0o666))?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let port = port.clone();
            // A client that gets no answer compiles for itself.
            _ = thread::Builder::new().spawn(move || relay(client, &port));
        }
    });
    Ok(())
}

/// Only whole requests and answers cross the port, so a client that dies leaves nothing in it.
fn relay(mut client: UnixStream, port: &Mutex<File>) -> io::Result<()> {
    let mut request = Vec::new();
    (&client).take(LIMIT as u64 + 1).read_to_end(&mut request)?;
    let port = port.lock().unwrap_or_else(PoisonError::into_inner);
    Sender::new(port.try_clone()?).send(Kind::Compile, &request)?;
    let answer = Frame::read(&*port)?;
    drop(port);
    client.write_all(&answer.data)
}

/// The host's side, which lasts as long as the port does.
pub(crate) fn start_on_host(port: UnixStream) -> io::Result<()> {
    let sender = Sender::new(port.try_clone()?);
    thread::spawn(move || -> io::Result<()> {
        loop {
            let answer = remote::answer(&Frame::read(&port)?.data);
            sender.send(
                Kind::Compile,
                if answer.len() <= LIMIT { &answer } else { &[] },
            )?;
        }
    });
    Ok(())
}
