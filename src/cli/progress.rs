//! Shows on standard error that work goes on: in one line on a terminal, and elsewhere now and then.
//!
//! It prints from a thread of its own, since printing can block and must hold up no operation.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::SignedDuration;

use super::console;
use super::paint::{FAINT, Line};

const TICK: Duration = Duration::from_millis(200);
/// How long one object takes before it is named, and the least wait until it is named again.
const SLOW: Duration = Duration::from_secs(10);
/// The longest that nothing at all is said.
const SILENCE: Duration = Duration::from_secs(30);

/// Dropping it waits until all that it was given is printed.
pub struct Progress {
    news: Sender<News>,
    printer: Option<JoinHandle<()>>,
}

pub enum News {
    /// An object, and what is being done to it.
    Began(String, &'static str),
    Ended(String, &'static str),
    /// Replaces the words with which the progress was started.
    Caption(String),
    /// For standard output.
    Print(Line),
    Remark(Vec<Line>),
    Over,
}

struct Board {
    caption: String,
    began: Instant,
    last_word: Instant,
    done: usize,
    /// Oldest first.
    running: Vec<Task>,
}

struct Task {
    object: String,
    doing: &'static str,
    began: Instant,
    remind_at: Instant,
}

impl Progress {
    pub fn start(caption: &str) -> Self {
        let (news, received) = mpsc::channel();
        let board = Board::new(caption, Instant::now());
        Self { news, printer: Some(std::thread::spawn(move || board.show(&received))) }
    }

    pub fn tell(&self, news: News) {
        let _ = self.news.send(news);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.tell(News::Over);
        tokio::task::block_in_place(|| drop(self.printer.take().map(JoinHandle::join)));
    }
}

impl Board {
    fn new(caption: &str, now: Instant) -> Self {
        Self { caption: caption.into(), began: now, last_word: now, done: 0, running: Vec::new() }
    }

    fn show(mut self, news: &Receiver<News>) {
        let (is_live, mut due) = (console::has_status_line(), self.began + TICK);
        loop {
            match news.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(News::Over) | Err(RecvTimeoutError::Disconnected) => return console::status(""),
                Ok(news) => self.take(news, Instant::now()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let now = Instant::now();
            if now < due {
                continue;
            }
            due = now + TICK;
            if is_live {
                console::status(&self.status(now));
            } else {
                let lines = self.reminders(now).into_iter().map(|text| Line::styled(FAINT, text));
                console::remark(&Vec::from_iter(lines));
            }
        }
    }

    fn take(&mut self, news: News, now: Instant) {
        match news {
            News::Began(object, doing) => {
                self.running.push(Task { object, doing, began: now, remind_at: now + SLOW });
            }
            News::Ended(object, doing) => {
                self.running.retain(|task| (&task.object, task.doing) != (&object, doing));
                self.done += 1;
            }
            News::Caption(caption) => self.caption = caption,
            News::Print(line) => {
                self.last_word = now;
                // If standard output is broken, the command's last words find that out.
                let _ = console::print_lines(&[line]);
            }
            News::Remark(lines) => {
                self.last_word = now;
                console::remark(&lines);
            }
            News::Over => {}
        }
    }

    fn status(&self, now: Instant) -> String {
        let mut text = format!("{} ({})", self.caption, seconds(now - self.began));
        if self.done > 0 || !self.running.is_empty() {
            text += &format!(": {} done, {} running", self.done, self.running.len());
        }
        if let Some(Task { object, doing, began, .. }) = self.running.first() {
            text += &format!("; {doing} {object} ({})", seconds(now - *began));
        }
        text
    }

    /// They come less often as an operation drags on, so that an hour's does not fill the log.
    fn reminders(&mut self, now: Instant) -> Vec<String> {
        let remind = |task: &mut Task| {
            let age = now - task.began;
            task.remind_at = now + SLOW.max(age / 4);
            format!("{}: still {} after {}", task.object, task.doing, seconds(age))
        };
        let mut lines: Vec<_> =
            self.running.iter_mut().filter(|task| task.remind_at <= now).map(remind).collect();
        if lines.is_empty() && now - self.last_word >= SILENCE {
            lines.push(self.status(now));
        }
        if !lines.is_empty() {
            self.last_word = now;
        }
        lines
    }
}

pub fn seconds(duration: Duration) -> String {
    format!("{:#}", SignedDuration::from_secs(duration.as_secs().try_into().unwrap_or(i64::MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_object_is_named_again_and_again_and_a_long_silence_is_broken() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut board = Board::new("Applying", start);
        board.take(News::Began("a.slow".into(), "creating"), at(0));
        board.take(News::Began("a.fast".into(), "creating"), at(1));
        board.take(News::Ended("a.fast".into(), "creating"), at(2));
        assert_eq!(board.status(at(3)), "Applying (3s): 1 done, 1 running; creating a.slow (3s)");

        let said = [9, 10, 11, 20, 80, 90].map(|second| board.reminders(at(second)).concat());
        let still = |time| format!("a.slow: still creating after {time}");
        assert_eq!(said, ["", &still("10s"), "", &still("20s"), &still("1m 20s"), ""]);

        board.take(News::Ended("a.slow".into(), "creating"), at(95));
        assert!(board.reminders(at(109)).is_empty());
        assert_eq!(board.reminders(at(110)), ["Applying (1m 50s): 2 done, 0 running"]);
    }
}
