//! Downloads from real servers, and from ones that misbehave.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use super::super::Mirror;
use super::super::fixture::Origin;
use super::*;

fn fetch_error(url: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let mirror =
        Mirror::new(scratch.path().join("mirror"), RemoteUrl::parse(url, scratch.path()).unwrap());
    let error = mirror.fetch_default().unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    error.to_string()
}

/// Of a fetch that has two seconds.
fn late_error(url: &str) -> String {
    set_timeouts();
    let scratch = tempfile::tempdir().unwrap();
    let (url, access) = (&RemoteUrl::parse(url, scratch.path()).unwrap(), &Access::default());
    let remote = Remote { url, access, home: url, time_limit: Duration::from_secs(2) };
    remote.fetch(&scratch.path().join("mirror"), &Target::DefaultBranch).unwrap_err().to_string()
}

#[test]
fn a_git_server_is_fetched_over_the_network() {
    let origin = Origin::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("git://{}/origin", listener.local_addr().unwrap());
    let mirror =
        Mirror::new(origin.scratch("mirror"), RemoteUrl::parse(&url, Path::new("/")).unwrap());
    let base = format!("--base-path={}", origin.scratch("").display());
    let server = thread::spawn(move || {
        for stream in listener.incoming().take(3) {
            let stream = OwnedFd::from(stream.unwrap());
            let mut daemon = Command::new("git");
            daemon.args(["daemon", "--inetd", "--export-all", "--log-destination=none", &base]);
            daemon.stdin(stream.try_clone().unwrap()).stdout(stream).status().unwrap();
        }
    });

    for content in ["1", "2", "2"] {
        let id = origin.commit(&[("a", content)]);
        assert_eq!(mirror.fetch_default().unwrap().id, id);
    }
    server.join().unwrap();
}

#[test]
fn a_missing_repository_is_named() {
    let error = fetch_error("absent");
    assert!(error.ends_with("/absent: there is no such folder"), "{error}");
    let error = fetch_error(".");
    assert!(error.contains("could not find repository"), "{error}");
}

#[test]
fn a_refused_login_is_named_without_the_password() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let headers =
                "WWW-Authenticate: Basic realm=\"git\"\r\nContent-Length: 0\r\nConnection: close";
            write!(stream, "HTTP/1.1 401 Unauthorized\r\n{headers}\r\n\r\n").unwrap();
        }
    });
    let error = fetch_error(&format!("http://me:hunter2@{address}/a.git"));
    assert!(
        error.starts_with(&format!(
            "cannot fetch http://***@{address}/a.git: authentication failed"
        )),
        "{error}"
    );
}

#[test]
fn a_token_does_not_follow_a_redirect_to_another_server() {
    const CHALLENGE: &str = "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"";
    /// Asks for a login, and answers one with `then`. Tells of each request whether it had one.
    fn serve(then: String) -> (String, mpsc::Receiver<bool>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/a.git", listener.local_addr().unwrap());
        let (sender, logins) = mpsc::channel();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let has_login = head.contains("Authorization");
                sender.send(has_login).unwrap();
                let answer = if has_login { &then } else { CHALLENGE };
                let rest = "Content-Length: 0\r\nConnection: close";
                write!(stream, "HTTP/1.1 {answer}\r\n{rest}\r\n\r\n").unwrap();
            }
        });
        (url, logins)
    }
    let (other, at_other) = serve("404 Not Found".to_owned());
    let (home, at_home) = serve(format!("302 Found\r\nLocation: {other}"));
    let scratch = tempfile::tempdir().unwrap();
    let url = RemoteUrl::parse(&home, scratch.path()).unwrap();
    let access = Access { token: Some("hunter2".into()), ..Access::default() };
    let mirror = Mirror::new(scratch.path().join("mirror"), url);
    let error = mirror.fetch(&Target::DefaultBranch, &access).unwrap_err().to_string();
    assert_eq!(at_home.try_iter().collect::<Vec<_>>(), [false, true]);
    assert_eq!(at_other.try_iter().collect::<Vec<_>>(), [false], "{error}");
    assert!(error.contains("`token` goes only to the repository's own server"), "{error}");
}

#[test]
fn a_silent_server_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let error = late_error(&format!("http://me:hunter2@{}/a.git", listener.local_addr().unwrap()));
    assert!(error.contains("took longer than the limit") && !error.contains("hunter2"), "{error}");
    // SAFETY: it reads a global that only `set_timeouts` writes, and that has returned.
    let silence = unsafe { git2::opts::get_server_timeout_in_milliseconds() };
    assert_eq!(silence.unwrap(), 60_000);
}

#[test]
fn a_server_that_trickles_for_ever_meets_the_deadline() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("git://{}/a.git", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        while stream.write_all(b"f").is_ok() {
            thread::sleep(std::time::Duration::from_millis(200));
        }
    });
    let error = late_error(&url);
    assert!(error.contains("took longer than the limit"), "{error}");
}

#[test]
fn a_dumb_http_server_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/a.git", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let headers = "Content-Type: text/plain\r\nContent-Length: 1";
            write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n\n").unwrap();
        }
    });
    let error = fetch_error(&url);
    assert!(error.ends_with("does not speak the dumb one"), "{error}");
}
