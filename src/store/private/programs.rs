//! Finds the machine's PostgreSQL server programs, which most systems keep off `PATH`.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use super::PrivateError;
use super::account::Account;

/// Each version is in `PARENT/PREFIX…/SUFFIX`. `scripts/setup` looks in the same places.
const LAYOUTS: [(&str, &str, &str); 7] = [
    ("/usr/lib/postgresql", "", "bin"), // Debian
    ("/usr", "pgsql-", "bin"),          // RHEL
    ("/usr/lib", "postgresql", "bin"),  // SUSE
    ("/usr/libexec", "postgresql", ""), // Alpine
    ("/opt/homebrew/opt", "postgresql", "bin"),
    ("/usr/local/opt", "postgresql", "bin"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql", "bin"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Programs {
    /// Holds `postgres` and `initdb`.
    pub folder: PathBuf,
    major: u32,
}

/// Every installation that `account` can run: those on `PATH`, then the others from newest to oldest.
pub fn installed(account: Account) -> Vec<Programs> {
    let mut elsewhere = Vec::new();
    for (parent, prefix, suffix) in LAYOUTS {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let versions =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        elsewhere.extend(versions.filter_map(|entry| probe(entry.path().join(suffix), account)));
    }
    elsewhere.sort_by_key(|programs| Reverse(programs.major));

    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    on_path.filter_map(|folder| probe(folder, account)).chain(elsewhere).collect()
}

/// The first installation, or the first of the major version that made the database at `data`.
pub fn choose(
    installed: &[Programs],
    wanted: Option<u32>,
    data: &Path,
) -> Result<Programs, PrivateError> {
    let suitable =
        installed.iter().find(|programs| wanted.is_none_or(|major| major == programs.major));
    suitable.cloned().ok_or_else(|| match wanted {
        Some(wanted) if !installed.is_empty() => {
            let found: Vec<_> =
                installed.iter().map(|programs| programs.major.to_string()).collect();
            PrivateError::WrongVersion { path: data.to_owned(), wanted, found: found.join(", ") }
        }
        _ => {
            let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
            PrivateError::NotInstalled { install: install_advice(std::env::consts::OS, &release) }
        }
    })
}

fn probe(folder: PathBuf, account: Account) -> Option<Programs> {
    if !folder.join("initdb").is_file() {
        return None;
    }
    let output = account.command(&folder.join("postgres")).arg("--version").output().ok()?;
    Some(Programs { folder, major: major_version(&String::from_utf8_lossy(&output.stdout))? })
}

/// The first number in the output of `postgres --version`, or in a `PG_VERSION` file.
pub fn major_version(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

fn install_advice(os: &str, os_release: &str) -> &'static str {
    let ids = os_release
        .lines()
        .filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
    let mut names = ids.flat_map(|ids| ids.trim_matches(['"', '\'']).split(' ')).chain([os]);
    let advice = names.find_map(|name| match name {
        "debian" | "ubuntu" => Some("install them with `sudo apt-get install postgresql`"),
        "fedora" | "rhel" => Some("install them with `sudo dnf install postgresql-server`"),
        "suse" => Some("install them with `sudo zypper install postgresql-server`"),
        "arch" => Some("install them with `sudo pacman -S postgresql`"),
        "alpine" => Some("install them with `sudo apk add postgresql`"),
        "macos" => Some("install them with `brew install postgresql@17`"),
        _ => None,
    });
    advice.unwrap_or("install them and put `postgres` and `initdb` on PATH")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_what_postgres_prints() {
        for (text, major) in [
            ("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)\n", Some(15)),
            ("postgres (PostgreSQL) 18beta1\n", Some(18)),
            ("16\n", Some(16)),
            ("", None),
        ] {
            assert_eq!(major_version(text), major, "{text}");
        }
    }

    #[test]
    fn an_existing_database_gets_its_own_version() {
        let installed = [17, 15].map(|major| Programs { folder: PathBuf::new(), major });
        let choose = |installed, wanted| choose(installed, wanted, Path::new("/data"));
        assert_eq!(choose(&installed, None).unwrap().major, 17);
        assert_eq!(choose(&installed, Some(15)).unwrap().major, 15);
        let error = choose(&installed, Some(16)).unwrap_err().to_string();
        assert!(error.contains("needs PostgreSQL 16, but this machine has only 17, 15"), "{error}");
        assert!(matches!(choose(&[], None), Err(PrivateError::NotInstalled { .. })));
    }

    #[test]
    fn the_install_command_fits_the_system() {
        for (os, release, expected) in [
            ("linux", "VERSION_ID=\"12\"\nID=debian\n", "apt-get install postgresql"),
            (
                "linux",
                "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n",
                "dnf install postgresql-server",
            ),
            ("linux", "ID=opensuse-leap\nID_LIKE=\"suse opensuse\"\n", "zypper"),
            ("macos", "", "brew install"),
            ("linux", "ID=nixos\n", "on PATH"),
        ] {
            assert!(install_advice(os, release).contains(expected), "{release}");
        }
    }
}
