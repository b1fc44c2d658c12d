//! A bastion's channel as a socket, since a session can only run on one of those.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ssh2::{BlockDirections, Channel, Session};

const BUFFER_BYTES: usize = 32 << 10;
/// The library may hold data that no socket shows.
const MAX_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// A thread carries the bytes until either end closes. `outer` is the session's own socket.
pub fn open(session: Session, channel: Channel, outer: TcpStream) -> io::Result<UnixStream> {
    let (near, far) = UnixStream::pair()?;
    far.set_nonblocking(true)?;
    session.set_blocking(false);
    thread::Builder::new()
        .name("bastion".into())
        .spawn(move || drop(carry(&session, channel, &outer, far)))?;
    Ok(near)
}

fn carry(
    session: &Session,
    mut channel: Channel,
    outer: &TcpStream,
    mut socket: UnixStream,
) -> io::Result<()> {
    let (mut up, mut down) = (Vec::new(), Vec::new());
    loop {
        if step(&mut socket, &mut up, &mut channel)? | step(&mut channel, &mut down, &mut socket)? {
            continue;
        }
        let flags = |reads, writes| {
            [(reads, PollFlags::IN), (writes, PollFlags::OUT)]
                .into_iter()
                .filter(|it| it.0)
                .map(|it| it.1)
                .collect()
        };
        let must_send =
            matches!(session.block_directions(), BlockDirections::Outbound | BlockDirections::Both);
        let mut sockets = [
            PollFd::new(outer, flags(down.is_empty(), must_send)),
            PollFd::new(&socket, flags(up.is_empty(), !down.is_empty())),
        ];
        let _ = poll(&mut sockets, Some(&MAX_WAIT));
    }
}

/// Whether any bytes have moved. The end of `from` is an error.
fn step(from: &mut impl Read, pending: &mut Vec<u8>, to: &mut impl Write) -> io::Result<bool> {
    let mut buffer = [0; BUFFER_BYTES];
    let moved = match pending.is_empty() {
        true => from.read(&mut buffer).inspect(|length| pending.extend(&buffer[..*length])),
        false => to.write(pending).inspect(|length| drop(pending.drain(..*length))),
    };
    match moved {
        Ok(0) if pending.is_empty() => Err(ErrorKind::UnexpectedEof.into()),
        Ok(length) => Ok(length > 0),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error),
    }
}
