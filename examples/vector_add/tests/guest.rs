// SPDX-License-Identifier: MIT

//! Takes the example through the steps that the manual shows, in a guest.

use std::process::Command;

#[test]
#[ignore = "needs a device"]
fn from_source_to_profile() {
    let folder = tempfile::tempdir().unwrap();
    let vnpu = |arguments: &[&str]| {
        let output = Command::new("vnpu")
            .args(arguments)
            .current_dir(&folder)
            .output()
            .unwrap();
        let texts = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(output.status.success(), "{texts:?}");
        texts
    };
    vnpu(&["cc", concat!(env!("CARGO_MANIFEST_DIR"), "/vector_add.cu")]);

    let program = env!("CARGO_BIN_EXE_vector_add");
    let bundle = folder.path().join("vector_add.vnpu");
    let run = Command::new(program)
        .arg("--ring")
        .arg(bundle)
        .output()
        .unwrap();
    let steps = String::from_utf8_lossy(&run.stderr);
    assert!(
        run.stdout == b"2.000000\n" && steps.contains("complete  put=1 get=1"),
        "{run:?}"
    );

    let [output, profile] = vnpu(&["profile", "--commands", "jobs", program, "vector_add.vnpu"]);
    assert_eq!(output, "2.000000\n");
    for fact in [
        "vector_add",
        "8 MiB",
        "4 MiB",
        "12.00 bytes a thread",
        "100.0 % of lanes",
        "8 of 32 warps",
    ] {
        assert!(profile.contains(fact), "no `{fact}` in:\n{profile}");
    }
    let [commands, _] = vnpu(&["disasm", "jobs"]);
    assert!(
        commands.contains("Launch { grid=[4096,1,1] block=[256,1,1]"),
        "{commands}"
    );
}
