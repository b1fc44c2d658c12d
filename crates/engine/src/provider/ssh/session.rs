//! A logged-in SSH session. Everything here blocks.

use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use ssh2::{
    Channel, ExtendedData, KeyboardInteractivePrompt, MethodType, Prompt, PtyModeOpcode, PtyModes,
};

use super::target::{Agent, Host};
use super::{SshError, Target, tunnel};

const CONNECT_TIME: Duration = Duration::from_secs(15);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// After so much silence, a running script's host is sent a keep-alive, and anything else fails.
const SILENCE_SECONDS: u32 = 60;
const MAX_LINE_BYTES: usize = 8192;

pub struct Session(ssh2::Session);

/// Ends a session from another thread.
#[derive(Default)]
pub struct Abort(Mutex<(bool, Option<TcpStream>)>);

impl Abort {
    pub fn trigger(&self) {
        let (is_triggered, socket) = &mut *self.0.lock();
        *is_triggered = true;
        let _ = socket.take().map(|it| it.shutdown(Shutdown::Both));
    }

    fn is_triggered(&self) -> bool {
        self.0.lock().0
    }

    fn watch(&self, socket: &TcpStream) -> io::Result<()> {
        self.0.lock().1 = Some(socket.try_clone()?);
        if self.is_triggered() { Err(ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }
}

impl Session {
    /// A machine that is starting refuses logins too, so every failure is tried again.
    pub fn open(target: &Target, abort: &Abort) -> Result<Self, SshError> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(500));
        loop {
            let left = target.timeout.saturating_sub(began.elapsed());
            match connect(target, abort, left.clamp(Duration::from_secs(1), CONNECT_TIME)) {
                Ok(session) => return Ok(Self(session)),
                Err(cause) if abort.is_triggered() || began.elapsed() + pause >= target.timeout => {
                    return Err(SshError::Connect {
                        target: target.to_string(),
                        cause: cause.to_string(),
                    });
                }
                Err(_) => thread::sleep(pause),
            }
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    pub fn channel(&self) -> io::Result<Channel> {
        let mut channel = self.0.channel_session()?;
        channel.handle_extended_data(ExtendedData::Ignore)?;
        Ok(channel)
    }

    /// On a terminal, as OpenTofu does, which `sudo` may insist on.
    pub fn run(&self, command: &str, on_line: &dyn Fn(Vec<u8>)) -> Result<(), SshError> {
        let (mut channel, mut modes) = (self.channel()?, PtyModes::new());
        modes.set_boolean(PtyModeOpcode::ECHO, false);
        // A server that gives none runs the command all the same.
        let _ = channel.request_pty("xterm", Some(modes), None);
        channel.handle_extended_data(ExtendedData::Merge)?;
        channel.exec(command)?;
        let (mut buffer, mut line) = ([0; MAX_LINE_BYTES], Vec::new());
        loop {
            match channel.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => {
                    for part in buffer[..length].split_inclusive(|byte| *byte == b'\n') {
                        line.extend(part);
                        if line.ends_with(b"\n") || line.len() >= MAX_LINE_BYTES {
                            on_line(std::mem::take(&mut line));
                        }
                    }
                }
                Err(error) if error.kind() == ErrorKind::TimedOut => drop(self.0.keepalive_send()?),
                Err(error) => return Err(error.into()),
            }
        }
        if !line.is_empty() {
            on_line(line);
        }
        // A script may close its output long before it ends.
        while let Err(error) = channel.wait_close().map_err(io::Error::from) {
            if error.kind() != ErrorKind::TimedOut {
                return Err(error.into());
            }
            self.0.keepalive_send()?;
        }
        match (channel.exit_signal()?.exit_signal, channel.exit_status()?) {
            (Some(signal), _) => Err(SshError::Script(format!("the signal {signal}"))),
            (None, 0) => Ok(()),
            (None, status) => Err(SshError::Script(format!("exit status: {status}"))),
        }
    }
}

fn connect(
    Target { host, bastion, agent, .. }: &Target,
    abort: &Abort,
    patience: Duration,
) -> io::Result<ssh2::Session> {
    let first = bastion.as_ref().unwrap_or(host);
    let mut socket = Err(ErrorKind::AddrNotAvailable.into());
    for address in (&*first.name, first.port).to_socket_addrs()? {
        socket = socket.or_else(|_: io::Error| TcpStream::connect_timeout(&address, patience));
    }
    let socket = socket?;
    socket.set_nodelay(true)?;
    abort.watch(&socket)?;
    let outer = socket.try_clone()?;
    let session = log_in(socket, first, agent.as_ref(), patience)?;
    if bastion.is_none() {
        return Ok(session);
    }
    let channel = session.channel_direct_tcpip(&host.name, host.port, None)?;
    log_in(tunnel::open(session, channel, outer)?, host, agent.as_ref(), patience)
}

fn log_in(
    socket: impl AsRawFd + 'static,
    host: &Host,
    agent: Option<&Agent>,
    patience: Duration,
) -> io::Result<ssh2::Session> {
    let (mut session, user) = (ssh2::Session::new()?, &host.user);
    let expected = host.key.as_deref().map(public_key).transpose()?;
    if let Some((kind, _)) = &expected {
        session.method_pref(
            MethodType::HostKey,
            &kind.replace("ssh-rsa", "rsa-sha2-512,rsa-sha2-256,ssh-rsa"),
        )?;
    }
    session.set_tcp_stream(socket);
    session.set_timeout(patience.as_millis().try_into().unwrap_or(0));
    session.handshake()?;
    if expected.is_some_and(|(_, key)| session.host_key().is_none_or(|(own, _)| own != key)) {
        return Err(io::Error::other(format!(
            "{} has another host key; a certificate authority's is not supported",
            host.name
        )));
    }
    let mut result =
        Err(io::Error::other("the connection has no `private_key`, `password` or agent"));
    if let Some(key) = &host.private_key {
        result = session
            .userauth_pubkey_memory(user, host.certificate.as_deref(), key, None)
            .map_err(Into::into);
    }
    if let Some(password) = host.password.as_ref().filter(|_| result.is_err()) {
        let asked = |_| session.userauth_keyboard_interactive(user, &mut Password(password));
        result = session.userauth_password(user, password).or_else(asked).map_err(Into::into);
    }
    if let Some(agent) = agent.filter(|_| result.is_err()) {
        result = log_in_by_agent(&session, user, agent);
    }
    session.set_timeout(SILENCE_SECONDS * 1000);
    session.set_keepalive(false, SILENCE_SECONDS / 2);
    result
        .map(|()| session)
        .map_err(|cause| io::Error::other(format!("{host} refused the login: {cause}")))
}

/// The kind and the bytes of `ssh-ed25519 AAAA… comment`.
fn public_key(text: &str) -> io::Result<(&str, Vec<u8>)> {
    let mut words = text.split_whitespace();
    let key = words.next().zip(words.next().and_then(|it| BASE64_STANDARD.decode(it).ok()));
    key.ok_or_else(|| io::Error::other("the host key must be a line of a `.pub` file"))
}

fn log_in_by_agent(
    session: &ssh2::Session,
    user: &str,
    Agent { socket, identity }: &Agent,
) -> io::Result<()> {
    let mut agent = session.agent()?;
    agent.set_identity_path(socket)?;
    agent.connect()?;
    agent.list_identities()?;
    let mut keys = agent.identities()?;
    keys.sort_by_key(|key| {
        identity.as_ref().is_none_or(|it| !key.comment().ends_with(it.trim_end_matches(".pub")))
    });
    match keys.iter().any(|key| agent.userauth(user, key).is_ok()) {
        true => Ok(()),
        false => Err(io::Error::other("no key of the agent is accepted")),
    }
}

struct Password<'a>(&'a str);

impl KeyboardInteractivePrompt for Password<'_> {
    fn prompt(&mut self, _: &str, _: &str, prompts: &[Prompt<'_>]) -> Vec<String> {
        vec![self.0.to_owned(); prompts.len()]
    }
}
