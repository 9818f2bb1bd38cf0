//! A line on stderr that says what a long command is doing, and for how long.

use std::ffi::OsStr;
use std::io::{IsTerminal, Write, stderr};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::output::one_line;

/// Also the wait for the first line, so a quick command shows nothing.
const TICK: Duration = Duration::from_secs(1);
const ERASE_LINE: &str = "\x1b[K";
/// A line that wraps could not be erased.
const LONGEST_ACTIVITY: usize = 70;

/// Shows an activity until it is dropped, which must happen before the command prints.
pub struct Progress(Option<(mpsc::Sender<String>, JoinHandle<()>)>);

impl Progress {
    pub fn start(activity: &str) -> Self {
        match can_redraw(stderr().is_terminal(), std::env::var_os("TERM").as_deref()) {
            true => Self::on(stderr(), TICK, activity),
            false => Self(None),
        }
    }

    /// Draws from a thread of its own, since loading a catalog or a backup blocks the caller's.
    fn on(terminal: impl Write + Send + 'static, tick: Duration, activity: &str) -> Self {
        let (sender, updates) = mpsc::channel();
        let activity = activity.to_owned();
        let drawing = thread::Builder::new().spawn(move || draw(terminal, tick, activity, updates));
        Self(drawing.ok().map(|thread| (sender, thread)))
    }

    pub fn set(&self, activity: &str) {
        if let Some((sender, _)) = &self.0 {
            let _ = sender.send(activity.to_owned());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

/// Shows `activity` for as long as `work` takes.
pub async fn during<T>(activity: &str, work: impl Future<Output = T>) -> T {
    let _progress = Progress::start(activity);
    work.await
}

fn can_redraw(is_terminal: bool, term: Option<&OsStr>) -> bool {
    is_terminal && term.is_none_or(|term| term != "dumb")
}

fn draw(
    mut terminal: impl Write,
    tick: Duration,
    mut activity: String,
    updates: mpsc::Receiver<String>,
) {
    let start = Instant::now();
    let mut last_drawn = None;
    loop {
        let until_due = tick.saturating_sub(last_drawn.unwrap_or(start).elapsed());
        match updates.recv_timeout(until_due) {
            Ok(next) => activity = next,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if last_drawn.unwrap_or(start).elapsed() >= tick {
            let _ = terminal.write_all(line(&activity, start.elapsed()).as_bytes());
            last_drawn = Some(Instant::now());
        }
    }
    if last_drawn.is_some() {
        let _ = terminal.write_all(ERASE_LINE.as_bytes());
    }
}

/// Leaves the cursor at the line's start, so that a log line overwrites it.
fn line(activity: &str, elapsed: Duration) -> String {
    format!("{ERASE_LINE}{:.LONGEST_ACTIVITY$} ({}s)\r", one_line(activity), elapsed.as_secs())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, pipe, read_to_string};

    use super::*;

    #[test]
    fn only_a_terminal_that_can_erase_a_line_gets_progress() {
        assert!(can_redraw(true, Some("xterm".as_ref())) && can_redraw(true, None));
        assert!(!can_redraw(false, Some("xterm".as_ref())));
        assert!(!can_redraw(true, Some("dumb".as_ref())));
    }

    #[test]
    fn a_quick_command_shows_nothing() {
        let (screen, terminal) = pipe().unwrap();
        Progress::on(terminal, Duration::from_secs(3600), "loading").set("still loading");
        assert_eq!(read_to_string(screen).unwrap(), "");
    }

    #[test]
    fn a_slow_command_shows_its_latest_activity_and_then_erases_it() {
        let (screen, terminal) = pipe().unwrap();
        let progress = Progress::on(terminal, Duration::from_millis(5), "loading");
        let mut frames = BufReader::new(screen)
            .split(b'\r')
            .map(|frame| String::from_utf8(frame.unwrap()).unwrap());
        assert!(frames.next().unwrap().starts_with("\x1b[Kloading ("));
        progress.set("saving");
        assert!(frames.any(|frame| frame.starts_with("\x1b[Ksaving (")));
        drop(progress);
        assert_eq!(frames.last().unwrap(), ERASE_LINE);
    }

    #[test]
    fn an_activity_stays_on_one_line() {
        assert_eq!(line("a\nb\x1b", Duration::from_secs(3)), "\x1b[Ka b\\u001b (3s)\r");
        assert!(line(&"x".repeat(500), Duration::from_secs(3600)).len() < ERASE_LINE.len() + 80);
    }
}
