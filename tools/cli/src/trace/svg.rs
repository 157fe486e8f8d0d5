// SPDX-License-Identifier: MIT

//! A timeline as a picture. What is too small to tell apart is merged, so its size is bounded.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::timeline::{Span, State, Timeline, Track};
use crate::plain::xml;
use crate::units::nanoseconds;

const WIDTH: f64 = 900.0;
/// Where the time axis starts and ends.
const LEFT: f64 = 170.0;
const RIGHT: f64 = WIDTH - 24.0;
const ROW: f64 = 26.0;
/// No character is much wider.
const CHARACTER: f64 = 7.0;
/// A picture of more would be of no use.
const MAX_TRACKS: usize = 64;

const DRIVER: &str = "#555";
const CLIENTS: [&str; 6] = [
    "#d1603d", "#2a7ab0", "#3d8f5f", "#8a5bb0", "#a87b14", "#2b8f96",
];
const WAITS: [(State, &str); 4] = [
    (State::Blocked, "#ded0f0"),
    (State::Waiting, "#d4d4d4"),
    (State::Preempted, "#f5d98b"),
    (State::Faulted, "#f2b3b3"),
];

struct Picture {
    window: Range<u64>,
    body: String,
    /// Each client's colour, given out as they appear.
    colours: HashMap<u64, &'static str>,
}

impl Picture {
    fn x(&self, time: u64) -> f64 {
        let Range { start, end } = self.window;
        LEFT + (RIGHT - LEFT) * (time.clamp(start, end) - start) as f64 / (end - start) as f64
    }

    fn shows(&self, time: &Range<u64>) -> bool {
        time.end >= self.window.start && time.start <= self.window.end
    }

    fn text(&mut self, x: f64, y: f64, attributes: &str, text: &str) {
        let (y, text) = (y + 4.0, xml(text));
        self.body += &format!("<text x=\"{x:.1}\" y=\"{y}\"{attributes}>{text}</text>\n");
    }

    fn bar(&mut self, x: Range<f64>, y: f64, height: f64, colour: &str, title: &str) {
        let (x, y, width) = (x.start, y - height / 2.0, x.end - x.start);
        self.body += &format!(
            "<rect x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"{height}\" \
             fill=\"{colour}\"><title>{}</title></rect>\n",
            xml(title)
        );
    }

    fn colour(&mut self, span: &Span) -> &'static str {
        let next = CLIENTS[self.colours.len() % CLIENTS.len()];
        match WAITS.iter().find(|wait| wait.0 == span.state) {
            Some(wait) => wait.1,
            None if span.job.context.client == 0 => DRIVER,
            None => self.colours.entry(span.job.context.client).or_insert(next),
        }
    }

    fn axis(&mut self, bottom: f64) {
        let Range { start, end } = self.window;
        let powers = (0..19).map(|power| 10u64.pow(power));
        let mut steps = powers.flat_map(|power| [power, 2 * power, 5 * power]);
        let step = steps.find(|&step| (end - start) / step < 10).unwrap_or(end);
        let (unit, size) = [("s", 1_000_000_000), ("ms", 1_000_000), ("µs", 1_000)]
            .into_iter()
            .find(|&(_, size)| step.max(end / 100) >= size)
            .unwrap_or(("ns", 1));
        for time in (start.div_ceil(step)..=end / step).map(|count| count * step) {
            let (x, label) = (
                self.x(time),
                format!("{} {unit}", time as f64 / size as f64),
            );
            self.body += &format!("<path d=\"M{x:.1} 24V{bottom}\" stroke=\"#e8e8e8\"/>\n");
            self.text(x, 14.0, " text-anchor=\"middle\" fill=\"#666\"", &label);
        }
    }

    fn track(&mut self, track: &Track, y: f64) {
        self.text(22.0, y, "", &track.name);
        // The runs are drawn last, since a short one must not be hidden by the waits around it.
        for runs in [false, true] {
            let mut drawn = HashMap::new();
            for span in &track.spans {
                if !self.shows(&span.time) || (span.state == State::Running) != runs {
                    continue;
                }
                let (start, end) = (self.x(span.time.start), self.x(span.time.end));
                let colour = self.colour(span);
                let drawn = drawn.entry(colour).or_insert(0.0);
                if end <= *drawn {
                    continue;
                }
                // A gap tells neighbours apart, where there is room for one.
                *drawn = if end - start > 4.0 {
                    end - 0.7
                } else {
                    end.max(start + 1.0)
                };
                let length = nanoseconds(span.time.end - span.time.start);
                let (height, ink) = match runs {
                    true => (20.0, " fill=\"white\""),
                    false => (14.0, " font-size=\"11\""),
                };
                let title = format!("{}: {length}", span.label);
                self.bar(start..*drawn, y, height, colour, &title);
                if end - start > CHARACTER * span.label.chars().count() as f64 + 4.0 {
                    self.text(start + 4.0, y, ink, &span.label);
                }
            }
        }
        let mut last = 0.0;
        for (time, text) in &track.marks {
            let (x, top) = (self.x(*time), y - 14.0);
            if self.shows(&(*time..*time)) && x > last + 2.0 {
                last = x;
                self.body += &format!(
                    "<path d=\"M{x:.1} {top}m-4 0h8l-4 8z\" fill=\"#c00\">\
                     <title>{}</title></path>\n",
                    xml(text)
                );
            }
        }
    }

    fn legend(&mut self, y: f64) {
        let mut x = LEFT;
        for (state, colour) in WAITS {
            self.bar(x..x + 14.0, y, 14.0, colour, state.name());
            self.text(x + 19.0, y, "", state.name());
            x += 105.0;
        }
        self.body += &format!("<path d=\"M{x} {y}m0 -4h8l-4 8z\" fill=\"#c00\"/>\n");
        self.text(x + 14.0, y, "", "fault, failure, eviction or reset");
    }
}

/// Draws the part of `timeline` that lies in `window`, which must not be empty.
pub fn picture(timeline: &Timeline, window: Range<u64>) -> String {
    let mut picture = Picture {
        window,
        body: String::new(),
        colours: HashMap::new(),
    };
    let mut shown: Vec<_> = timeline.tracks.iter().enumerate().collect();
    shown.retain(|(_, track)| {
        let marks = track.marks.iter().map(|mark| mark.0..mark.0);
        let mut times = track.spans.iter().map(|it| it.time.clone()).chain(marks);
        times.any(|time| picture.shows(&time))
    });
    let hidden = shown.drain(shown.len().min(MAX_TRACKS)..).count();
    let groups: Vec<_> = shown.chunk_by(|a, b| a.1.group == b.1.group).collect();
    let bottom = 30.0 + ROW * (shown.len() + groups.len()) as f64;
    picture.axis(bottom);

    let (mut y, mut rows) = (14.0, HashMap::new());
    for group in groups {
        y += ROW;
        picture.text(10.0, y + 3.0, " font-weight=\"bold\"", &group[0].1.group);
        for &(row, track) in group {
            y += ROW;
            picture.track(track, y);
            rows.insert(row, y);
        }
    }
    let mut arrows = BTreeSet::new();
    for arrow in &timeline.arrows {
        let (start, end) = (arrow.from.1.end, arrow.to.1.start);
        let ends = rows.get(&arrow.from.0).zip(rows.get(&arrow.to.0));
        if let Some((from, to)) = ends.filter(|_| picture.shows(&(start..end))) {
            let (start, end, edge) = (picture.x(start), picture.x(end), 10f64.copysign(to - from));
            arrows.insert(format!("M{start:.0} {}L{end:.0} {}", from, to - edge));
        }
    }
    for path in arrows {
        picture.body +=
            &format!("<path d=\"{path}\" stroke=\"black\" marker-end=\"url(#tip)\"/>\n");
    }
    picture.legend(bottom + 18.0);
    if hidden > 0 {
        picture.text(
            10.0,
            bottom + 18.0,
            "",
            &format!("and {hidden} more tracks"),
        );
    }

    let (height, body) = (bottom + 36.0, picture.body);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height}\" \
         width=\"{WIDTH}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <marker id=\"tip\" refX=\"6\" refY=\"3\" markerWidth=\"6\" markerHeight=\"6\" \
         orient=\"auto\"><path d=\"M0 0l6 3l-6 3z\"/></marker>\n\
         <rect width=\"{WIDTH}\" height=\"{height}\" fill=\"white\"/>\n{body}</svg>\n"
    )
}
