//! Asks Git's credential helpers for a login.
//!
//! git2 can run them too, but only with the whole environment of this process.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use crate::is_own_variable;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Gives a user name and a password, or `None` if there is no `git`, or no helper has them.
pub fn ask(url: &str, user: Option<&str>, hidden: &BTreeSet<String>) -> Option<(String, String)> {
    if user.is_some_and(|user| user.contains('\n')) {
        return None;
    }
    // The URL's own password has failed already, and Git would only give it back.
    let mut url = url::Url::parse(url).ok()?;
    url.set_password(None).ok()?;
    let user = user.map(|user| format!("username={user}\n")).unwrap_or_default();
    let environment = env::vars_os()
        .filter(|(name, _)| !is_own_variable(name) && !hidden.contains(&*name.to_string_lossy()));
    let mut git = Command::new("git")
        .args(["credential", "fill"])
        // Away from the settings of any repository that we were started in.
        .current_dir("/")
        .env_clear()
        .envs(environment)
        .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", "")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let (mut input, output) = git.stdin.take().zip(git.stdout.take())?;
    let question = format!("url={url}\n{user}\n");
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || {
        let asked = input.write_all(question.as_bytes());
        sender.send(asked.and_then(|()| io::read_to_string(output)))
    });
    let answer = answer.recv_timeout(TIMEOUT);
    let _ = git.kill();
    let _ = git.wait();

    let answer = answer.ok()?.ok()?;
    let field = |key| answer.lines().find_map(|line| line.strip_prefix(key)).map(str::to_owned);
    field("username=").zip(field("password="))
}
