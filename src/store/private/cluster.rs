//! The private database's files, and commands that can reach them.
//!
//! ```text
//! postgres/        the daemon's, mode 0700
//!   server.log
//!   server.lock    locked while any process that we started lives; holds the server's pid
//!   cluster/       the server's, mode 0700; holds the socket
//!     data/        appears whole, once initdb has finished
//! ```
//!
//! On Linux the server inherits `cluster/` as an open folder, and knows it as `/proc/self/fd/N`.
//! That path is short enough for a socket, and skips the folders above. So a server that root runs
//! as `nobody` works below `/root` with no capability and no loosened permission.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};
use sha2::{Digest, Sha256};
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::PrivateError;
use super::account::Account;
use super::programs::{self, Programs};
use crate::lang::functions::hex;
use crate::settings::DATABASE_PASSWORD_FILE;
use crate::source::disk::unless_missing;
use crate::store::DataDir;

pub const PORT: u16 = 5432;
pub const SOCKET: &str = ".s.PGSQL.5432";
/// Shows in `postmaster.opts` whether the last server was ours or was started by hand.
pub const MARK: &str = "cluster_name=aplomb";
pub const POLL: Duration = Duration::from_millis(10);
const USER: &str = "aplomb";
/// The lowest limit among the systems that we run on.
const MAX_SOCKET_PATH: usize = 103;
const ORPHAN_DEADLINE: Duration = Duration::from_secs(120);
const LOG_LINES_SHOWN: usize = 12;

pub struct Cluster {
    home: PathBuf,
    /// `cluster/`, open.
    folder: File,
    /// `cluster/` as the server knows it.
    pub inner_path: PathBuf,
    account: Account,
    programs: Programs,
    password: String,
}

/// Proof that none of our processes is running on the cluster. The next one inherits the lock.
pub struct Vacancy(File);

impl Cluster {
    /// Makes the database if there is none.
    pub fn open(data_dir: &DataDir) -> Result<Self, PrivateError> {
        let home = data_dir.path().join("postgres");
        let path = home.join("cluster");
        let data = path.join("data");
        let account = Account::choose(&data)?;
        let version = existing_version(&data)?;
        let programs = programs::choose(&programs::installed(account), version, &data)?;

        private_folder(&home, Account::Own).map_err(PrivateError::disk(&home))?;
        let folder = private_folder(&path, account).map_err(PrivateError::disk(&path))?;
        let inner_path = match cfg!(target_os = "linux") {
            true => PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd())),
            false if fits_a_socket(&path) => path,
            false => return Err(PrivateError::SocketPathTooLong(path)),
        };
        let password = data_dir.secret(DATABASE_PASSWORD_FILE)?;
        let cluster = Self { home, folder, inner_path, account, programs, password };
        if version.is_none() {
            cluster.initialise()?;
        }
        Ok(cluster)
    }

    /// `cluster/` by its ordinary name.
    pub fn path(&self) -> PathBuf {
        self.home.join("cluster")
    }

    pub fn connect_options(&self) -> PgConnectOptions {
        let socket = Some(self.path())
            .filter(|path| fits_a_socket(path))
            .unwrap_or_else(|| self.inner_path.clone());
        // Each is set, since PGPORT and its kin may be meant for a provider.
        PgConnectOptions::new_without_pgpass()
            .socket(socket)
            .port(PORT)
            .username(USER)
            .password(&self.password)
            .database("postgres")
            .ssl_mode(PgSslMode::Disable)
    }

    /// Stops the server of a daemon that was killed, and waits for the last of its processes.
    pub fn vacate(&self) -> Result<Vacancy, PrivateError> {
        let path = self.lock_path();
        File::options().append(true).create(true).open(&path).map_err(PrivateError::disk(&path))?;
        // Read-only, so that the server cannot choose whom we signal.
        let lock = File::open(&path).map_err(PrivateError::disk(&path))?;
        let mut orphan = fs::read_to_string(&path)
            .ok()
            .and_then(|pid| Pid::from_raw(pid.parse::<u32>().ok()?.try_into().ok()?));
        let deadline = Instant::now() + ORPHAN_DEADLINE;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(cause)) => return Err(PrivateError::Disk { path, cause }),
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                    return Err(PrivateError::StillRunning(self.path()));
                }
                Err(TryLockError::WouldBlock) => {}
            }
            // Only a held lock shows that the pid is not left over from before a reboot.
            if let Some(pid) = orphan.take() {
                let _ = kill_process(pid, Signal::INT);
            }
            thread::sleep(POLL);
        }
        fs::write(&path, "").map_err(PrivateError::disk(&path))?;
        Ok(Vacancy(lock))
    }

    pub fn lock_path(&self) -> PathBuf {
        self.home.join("server.lock")
    }

    /// Starts one of PostgreSQL's programs with a new log. On Linux it ends when this thread does.
    pub fn spawn(
        &self,
        Vacancy(lock): Vacancy,
        program: &'static str,
        add_arguments: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Child, PrivateError> {
        let mut command = self.account.command(&self.programs.folder.join(program));
        let (stdout, stderr) = self.new_log().map_err(PrivateError::disk(&self.log_path()))?;
        add_arguments(&mut command).stdout(stdout).stderr(stderr);
        let inherited = [self.folder.as_raw_fd(), lock.as_raw_fd()];
        // SAFETY: the closure makes only system calls that are allowed between fork and exec, on
        // descriptors that stay open until `spawn` has returned.
        unsafe {
            command.pre_exec(move || {
                for descriptor in inherited {
                    fcntl_setfd(BorrowedFd::borrow_raw(descriptor), FdFlags::empty())?;
                }
                #[cfg(target_os = "linux")]
                rustix::process::set_parent_process_death_signal(Some(Signal::INT))?;
                Ok(())
            });
        }
        command.spawn().map_err(|cause| PrivateError::Spawn { program, cause })
    }

    /// An error that quotes the end of the log, where PostgreSQL gives the cause.
    pub fn failure(&self, what: String) -> PrivateError {
        let log = fs::read(self.log_path()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let log = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        PrivateError::Failed { what, path: self.log_path(), log }
    }

    fn log_path(&self) -> PathBuf {
        self.home.join("server.log")
    }

    /// Keeps the log before, which says why the last server died.
    fn new_log(&self) -> io::Result<(File, File)> {
        let path = self.log_path();
        unless_missing(fs::rename(&path, path.with_extension("log.old")))?;
        let log = File::options().append(true).create(true).mode(0o600).open(path)?;
        Ok((log.try_clone()?, log))
    }

    /// Stacks' programs run as the daemon's user, and can reach the socket. The rules for logins
    /// name a hash of the password, so that it is set again if its file is lost or replaced.
    pub fn require_password(&self, vacancy: Vacancy) -> Result<Vacancy, PrivateError> {
        let path = self.path().join("data/pg_hba.conf");
        let hash = hex(&Sha256::digest(&self.password));
        let rules = format!("# Written by aplomb for password {hash}\nlocal all all password\n");
        if fs::read_to_string(&path).is_ok_and(|found| found == rules) {
            return Ok(vacancy);
        }
        let mut server = self.spawn(vacancy, "postgres", |command| {
            command.args(["--single", "-c", "exit_on_error=on", "-c", MARK]);
            command.args(["-c", "log_min_error_statement=panic", "-D"]);
            command.arg(self.inner_path.join("data")).arg("postgres").stdin(Stdio::piped())
        })?;
        if let Some(mut input) = server.stdin.take() {
            // A server that has stopped says why in its log.
            let _ = writeln!(
                input,
                "ALTER ROLE {USER} PASSWORD '{}'",
                self.password.replace('\'', "''")
            );
        }
        let status =
            server.wait().map_err(|cause| PrivateError::Spawn { program: "postgres", cause })?;
        if !status.success() {
            return Err(self.failure(format!("the password could not be set ({status})")));
        }
        fs::write(&path, rules).map_err(PrivateError::disk(&path))?;
        self.vacate()
    }

    /// Runs initdb under another name, so that a crash cannot leave half a database in `data/`.
    fn initialise(&self) -> Result<(), PrivateError> {
        let vacancy = self.vacate()?;
        let (draft, data) = (self.path().join("draft"), self.path().join("data"));
        unless_missing(fs::remove_dir_all(&draft)).map_err(PrivateError::disk(&draft))?;
        let mut initdb = self.spawn(vacancy, "initdb", |command| {
            command.args(["--auth=reject", "--username", USER]);
            command.args(["--encoding=UTF8", "--locale=C", "--data-checksums", "--pgdata"]);
            command.arg(self.inner_path.join("draft"))
        })?;
        let status =
            initdb.wait().map_err(|cause| PrivateError::Spawn { program: "initdb", cause })?;
        if !status.success() {
            return Err(self.failure(format!("initdb failed ({status})")));
        }
        fs::rename(draft, &data)
            .and_then(|()| self.folder.sync_all())
            .map_err(PrivateError::disk(&data))
    }
}

/// `None` only when there is no database at all: a damaged one must never be taken for an empty one.
fn existing_version(data: &Path) -> Result<Option<u32>, PrivateError> {
    if !data.try_exists().map_err(PrivateError::disk(data))? {
        return Ok(None);
    }
    let file = data.join("PG_VERSION");
    let version = fs::read_to_string(&file).and_then(|text| {
        programs::major_version(&text).ok_or_else(|| io::Error::other("it holds no version"))
    });
    version.map(Some).map_err(PrivateError::disk(&file))
}

fn private_folder(path: &Path, owner: Account) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let folder = File::open(path)?;
    folder.set_permissions(Permissions::from_mode(0o700))?;
    if let Account::Other { uid, gid } = owner {
        fchown(&folder, Some(uid), Some(gid))?;
    }
    Ok(folder)
}

fn fits_a_socket(folder: &Path) -> bool {
    folder.join(SOCKET).as_os_str().len() <= MAX_SOCKET_PATH
}
