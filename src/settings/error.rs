use std::io;
use std::path::{Path, PathBuf};

use super::include::Included;

/// No message quotes a line of the file, since that might hold a password.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{file}, line {line}: {message}")]
    Invalid { file: PathBuf, line: usize, message: String },
    #[error("{0}")]
    Arguments(String),
}

/// Something wrong at a byte offset of the settings text.
#[derive(Debug)]
pub struct Problem {
    pub offset: usize,
    pub message: String,
    /// Set if the text is that of an included file.
    pub file: Option<Included>,
}

impl Problem {
    pub fn in_file(self, file: &Path, text: &str) -> SettingsError {
        let (file, text) = self.file.as_ref().map_or((file, text), |it| (&it.path, &it.text));
        let line = 1 + text.bytes().take(self.offset).filter(|&byte| byte == b'\n').count();
        SettingsError::Invalid { file: file.to_owned(), line, message: self.message }
    }
}
