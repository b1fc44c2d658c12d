use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use flate2::write::GzEncoder;
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use super::*;

/// A kind, a name, and the content or the target.
type Entry<'a> = (EntryType, &'a str, &'a str);

const FILE: EntryType = EntryType::Regular;
const LINK: EntryType = EntryType::Symlink;

fn pack(format: Format, entries: &[Entry]) -> Vec<u8> {
    let mode = |name: &str| if name.ends_with(".sh") { 0o4777 } else { 0o600 };
    match format {
        Format::Zip => {
            let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
            for &(kind, name, text) in entries {
                let options = SimpleFileOptions::default().unix_permissions(mode(name));
                if kind == LINK {
                    zip.add_symlink(name, text, options).unwrap();
                } else {
                    zip.start_file(name, options).unwrap();
                    zip.write_all(text.as_bytes()).unwrap();
                }
            }
            zip.finish().unwrap().into_inner()
        }
        Format::TarGz => {
            let mut tar = tar::Builder::new(Vec::new());
            for &(kind, name, text) in entries {
                let (content, linked) = if kind == FILE { (text, "") } else { ("", text) };
                let mut header = tar::Header::new_gnu();
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.set_link_name_literal(linked).unwrap();
                header.set_entry_type(kind);
                header.set_mode(mode(name));
                header.set_size(content.len() as u64);
                header.set_cksum();
                tar.append(&header, content.as_bytes()).unwrap();
            }
            let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(&tar.into_inner().unwrap()).unwrap();
            gzip.finish().unwrap()
        }
    }
}

/// Unpacks into `in`, and checks that nothing beside it changed.
fn check(format: Format, bytes: &[u8]) -> Result<TempDir, String> {
    let outer = TempDir::new().unwrap();
    let file = outer.path().join("archive");
    fs::write(&file, bytes).unwrap();
    let limits = Limits { bytes: 20, entries: 5 };
    let result = unpack_within(limits, &file, format, &outer.path().join("in"));
    assert_eq!(fs::read_dir(&outer).unwrap().count(), 2);
    assert_eq!(fs::read(file).unwrap(), bytes);
    result.map(|()| outer).map_err(|error| error.to_string())
}

#[test]
fn files_inner_links_and_the_executable_bit_are_kept() {
    let entries =
        [(LINK, "b/link", "../a/run.sh"), (FILE, "a/run.sh", "run"), (FILE, "./plain", "text")];
    for format in [Format::Zip, Format::TarGz] {
        let outer = check(format, &pack(format, &entries)).unwrap();
        let path = |name| outer.path().join("in").join(name);
        let mode = |name| path(name).metadata().unwrap().permissions().mode() & 0o7100;
        assert_eq!(fs::read_to_string(path("b/link")).unwrap(), "run");
        assert_eq!((mode("a/run.sh"), mode("plain")), (0o100, 0));
    }
}

#[test]
fn what_would_leave_the_folder_or_pass_a_limit_is_refused() {
    let many = ["a", "b", "c", "d", "e", "f"].map(|name| (FILE, name, ""));
    let elsewhere = TempDir::new().unwrap();
    let absolute = format!("{}/x", elsewhere.path().display());
    let table: [(&[Entry], &str); 9] = [
        (&[(FILE, "a/../../x", "")], "leads out"),
        (&[(FILE, &absolute, "")], "leads out"),
        (&[(LINK, "a", &absolute)], "leads out"),
        (&[(LINK, "a", "../archive")], "leads out"),
        (&[(LINK, "a", ".."), (LINK, "a/x", "y")], "leads out"),
        (&[(LINK, "a", "b/.."), (LINK, "b", ".")], "leads out"),
        (&[(LINK, "a", ".."), (FILE, "a/x", "")], "cannot unpack"),
        (&[(FILE, "a", "eleven long"), (FILE, "b", "eleven long")], "unpacks to more than"),
        (&many, "limit of 5 entries"),
    ];
    for (entries, expected) in table {
        for format in [Format::Zip, Format::TarGz] {
            let error = check(format, &pack(format, entries)).unwrap_err();
            assert!(error.contains(expected), "{format:?} {entries:?}: {error}");
        }
    }
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
    for (kind, expected) in [(EntryType::Link, "leads out"), (EntryType::Fifo, "is not a file")] {
        let error = check(Format::TarGz, &pack(Format::TarGz, &[(kind, "a", "../archive")]));
        assert!(error.unwrap_err().contains(expected));
    }
}

#[test]
fn a_cut_archive_is_an_error() {
    for format in [Format::Zip, Format::TarGz] {
        let bytes = pack(format, &[(FILE, "a", "text")]);
        assert!(check(format, &bytes[..bytes.len() - 6]).unwrap_err().contains("cannot unpack"));
    }
}

#[test]
fn zeros_after_a_tgz_and_a_zip_that_lists_its_top_are_taken() {
    let padded = [pack(Format::TarGz, &[(FILE, "a", "text")]), vec![0; 512]].concat();
    let with_top = pack(Format::Zip, &[(FILE, "/", ""), (FILE, "a", "text")]);
    for (format, bytes) in [(Format::TarGz, padded), (Format::Zip, with_top)] {
        let outer = check(format, &bytes).unwrap();
        assert_eq!(fs::read_to_string(outer.path().join("in/a")).unwrap(), "text");
    }
}
