//! Only Linux has Landlock, so elsewhere the daemon needs `sandbox = false`.

use std::io;
use std::path::PathBuf;

use super::Protection;
use super::grants::Right;

pub fn offers(_: Protection) -> bool {
    false
}

pub fn hide_this_process() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn restrict_this_thread(_: &[(PathBuf, Right)]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
