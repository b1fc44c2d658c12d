//! Checks an SSH host key against files in OpenSSH's `known_hosts` format.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use globset::Glob;
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::{Digest, Sha256};

const SYSTEM_FILE: &str = "/etc/ssh/ssh_known_hosts";

/// What one line says of a key. The greatest of a file's holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Unknown,
    OtherKind,
    Changed,
    Known,
    Revoked,
}

/// Without a `file`, the user's and the system's are read. `key` is in SSH's wire format.
pub fn check(file: Option<&Path>, host: &str, port: u16, key: &[u8]) -> Result<(), String> {
    let files = match file {
        Some(file) => vec![file.to_owned()],
        None => {
            let user = env::home_dir().map(|home| home.join(".ssh/known_hosts"));
            user.into_iter().chain([PathBuf::from(SYSTEM_FILE)]).collect()
        }
    };
    let host = host.to_ascii_lowercase();
    let name = if port == 22 { host.clone() } else { format!("[{host}]:{port}") };
    let (mut verdict, mut deciding) = (Verdict::Unknown, Path::new(""));
    // The user's file comes last, so that it is the one named when none knows the host.
    for path in files.iter().rev() {
        let found = match fs::read(path) {
            Ok(bytes) => judge(&String::from_utf8_lossy(&bytes), &name, &host, key),
            Err(error) if file.is_none() && error.kind() == io::ErrorKind::NotFound => {
                Verdict::Unknown
            }
            Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
        };
        if found >= verdict {
            (verdict, deciding) = (found, path);
        }
    }

    let (file, kind) = (deciding.display(), kind_of(key).unwrap_or_default());
    let fingerprint = format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(key)));
    let line = format!("{name} {kind} {}", BASE64_STANDARD.encode(key));
    Err(match verdict {
        Verdict::Known => return Ok(()),
        Verdict::Revoked => format!("the SSH host key of {name} is revoked in {file}"),
        Verdict::Changed => format!(
            "the SSH host key of {name} has changed, so this may be another server; if its owner confirms {fingerprint}, replace its line in {file} with: {line}"
        ),
        Verdict::OtherKind => format!(
            "{file} has keys of {name}, but none of the kind {kind}; if its owner confirms {fingerprint}, add this line: {line}"
        ),
        Verdict::Unknown => format!(
            "the SSH host key of {name} is not in {file}; if its owner confirms {fingerprint}, add this line: {line}"
        ),
    })
}

/// As in OpenSSH, a key that is listed for `host` holds on a port that has no line of its own.
fn judge(text: &str, name: &str, host: &str, key: &[u8]) -> Verdict {
    match (judge_name(text, name, key), judge_name(text, host, key)) {
        (Verdict::Unknown, Verdict::Known) => Verdict::Known,
        (_, Verdict::Revoked) => Verdict::Revoked,
        (verdict, _) => verdict,
    }
}

fn judge_name(text: &str, name: &str, key: &[u8]) -> Verdict {
    let of_line = |line: &str| {
        let mut fields = line.split_whitespace().peekable();
        let marker = fields.next_if(|field| field.starts_with(['@', '#']));
        let (hosts, listed) = (fields.next()?, BASE64_STANDARD.decode(fields.nth(1)?).ok()?);
        match marker {
            _ if !names(hosts, name) => None,
            Some("@revoked") if listed == key => Some(Verdict::Revoked),
            Some(_) => None,
            None if listed == key => Some(Verdict::Known),
            None if kind_of(&listed) == kind_of(key) => Some(Verdict::Changed),
            None => Some(Verdict::OtherKind),
        }
    };
    text.lines().filter_map(of_line).max().unwrap_or(Verdict::Unknown)
}

/// Whether the first field of a line, a hash or a list of patterns, stands for `name`.
fn names(hosts: &str, name: &str) -> bool {
    if let Some(hashed) = hosts.strip_prefix("|1|") {
        return is_hash_of(hashed, name).unwrap_or(false);
    }
    let matches = |pattern: &&str| {
        let pattern = globset::escape(&pattern.trim_start_matches('!').to_ascii_lowercase());
        Glob::new(&pattern.replace("[*]", "*").replace("[?]", "?"))
            .is_ok_and(|glob| glob.compile_matcher().is_match(name))
    };
    let matching: Vec<_> = hosts.split(',').filter(matches).collect();
    !matching.is_empty() && !matching.iter().any(|pattern| pattern.starts_with('!'))
}

fn is_hash_of(hashed: &str, name: &str) -> Option<bool> {
    let (salt, hash) = hashed.split_once('|')?;
    let mac = Hmac::<Sha1>::new_from_slice(&BASE64_STANDARD.decode(salt).ok()?).ok()?;
    Some(mac.chain_update(name).verify_slice(&BASE64_STANDARD.decode(hash).ok()?).is_ok())
}

/// A key starts with its kind, such as `ssh-ed25519`, after that word's length.
fn kind_of(key: &[u8]) -> Option<&str> {
    let (length, rest) = key.split_first_chunk()?;
    str::from_utf8(rest.get(..u32::from_be_bytes(*length) as usize)?).ok()
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn lines_are_read_as_openssh_documents_them() {
        let key = b"\0\0\0\x03onekey";
        let field = |key: &[u8]| format!("kind {}", BASE64_STANDARD.encode(key));
        for (text, name, expected) in [
            ("a.test KEY comment", "a.test", Known),
            ("b.test,A.test KEY", "a.test", Known),
            ("a.test KEY", "[a.test]:2222", Known),
            ("a.test OLD", "[a.test]:2222", Unknown),
            ("a.test KEY\n[a.test]:2222 OLD", "[a.test]:2222", Changed),
            ("[a.test]:2222 KEY", "[a.test]:2222", Known),
            ("[a.test]:2222 KEY", "a.test", Unknown),
            ("[*.test]:222? KEY", "[a.test]:2222", Known),
            ("*.test,!a.test KEY", "a.test", Unknown),
            ("*.test,!a.test KEY", "b.test", Known),
            ("a.test OLD", "a.test", Changed),
            ("a.test OLD\nnonsense\n|1|x KEY\n\na.test KEY", "a.test", Known),
            ("a.test OTHER", "a.test", OtherKind),
            ("a.test KEY\n@revoked * KEY", "a.test", Revoked),
            ("a.test KEY\n@revoked * OLD", "a.test", Known),
            ("@cert-authority a.test KEY\n# a.test KEY\n#b,a.test KEY", "a.test", Unknown),
        ] {
            let lines = text
                .replace("KEY", &field(key))
                .replace("OLD", &field(b"\0\0\0\x03oneold"))
                .replace("OTHER", &field(b"\0\0\0\x03twokey"));
            let host = name.trim_start_matches('[').trim_end_matches("]:2222");
            assert_eq!(judge(&lines, name, host, key), expected, "{text} for {name}");
        }
    }
}
