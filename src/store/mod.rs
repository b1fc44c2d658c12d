//! What the daemon keeps: its database, the encryption of what goes there, and its data folder.

mod cipher;
mod data_dir;
mod private;

pub use cipher::{Cipher, CipherError, DatabaseKind, Sealed};
pub use data_dir::{DataDir, DataDirError};
pub use private::{PrivateError, PrivatePostgres};
