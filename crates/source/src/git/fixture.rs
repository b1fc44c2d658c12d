//! A real repository for tests, made with the `git` program.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{
    Access, Checkout, CheckoutSpec, Commit, GitError, Layer, Mirror, RemoteUrl, Target,
    WorkingFolder,
};

impl Mirror {
    pub fn fetch_default(&self) -> Result<Commit, GitError> {
        self.fetch(&Target::DefaultBranch, &Access::default())
    }

    pub fn fetch_branch(&self, name: &str) -> Result<Commit, GitError> {
        self.fetch(&Target::Branch(name.to_owned()), &Access::default())
    }
}

pub struct Origin(TempDir);

impl Origin {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        git(scratch.path(), &["init", "--initial-branch=main", "origin"]);
        Self(scratch)
    }

    /// A path beside the repository.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A path inside the repository.
    pub fn file(&self, path: &str) -> PathBuf {
        self.scratch("origin").join(path)
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        git(&self.scratch("origin"), arguments)
    }

    /// Writes the files, commits every change, and gives the commit's id.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        for (path, content) in files {
            fs::create_dir_all(self.file(path).parent().unwrap()).unwrap();
            fs::write(self.file(path), content).unwrap();
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "-m", "Change it", "-m", "For a reason."]);
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn folder(&self) -> WorkingFolder {
        let home = self.scratch("work");
        WorkingFolder { root: home.join("files"), home, is_confined: true }
    }

    pub fn check_out(
        &self,
        mirror: &Mirror,
        commit: &str,
        path: &str,
    ) -> Result<Checkout, GitError> {
        let (stack_path, kept) = (Path::new(path), &Layer::default());
        self.folder().check_out(mirror, &CheckoutSpec { commit, stack_path, declared: &[], kept })
    }

    pub fn mirror(&self) -> Mirror {
        Mirror::new(
            self.scratch("mirrors/origin.git"),
            RemoteUrl::parse("origin", self.0.path()).unwrap(),
        )
    }
}

pub fn git(folder: &Path, arguments: &[&str]) -> String {
    let output = Command::new("git")
        .current_dir(folder)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .args([
            "-c",
            "user.name=Ada",
            "-c",
            "user.email=ada@example.com",
            "-c",
            "maintenance.auto=false",
        ])
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "git {arguments:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
