//! Publishing a real provider in the test registry.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use pgp::composed::{DetachedSignature, KeyType, SecretKeyParamsBuilder, SignedSecretKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{Subpacket, SubpacketData};
use pgp::types::{KeyDetails, Password, Tag, Timestamp};
use rand::thread_rng;
use serde_json::{Value as Json, json};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Answer, Server};
use crate::daemon::support::hex;

/// The CLI configuration that `scripts/setup` wrote. Without one, a command would look for
/// providers in the public registry.
pub fn mirror_only_config() -> PathBuf {
    env::var_os("TF_CLI_CONFIG_FILE").expect("run `make test`").into()
}

/// Publishes the `null` provider as `acme/null`, signed with a new key.
pub struct Publisher {
    key: SignedSecretKey,
    /// Such as `linux_amd64`.
    pub platform: String,
    program: Vec<u8>,
}

pub struct Release {
    pub zip: Vec<u8>,
    pub file_name: String,
    /// The paths on the server.
    pub zip_path: String,
    pub sums_path: String,
    pub signature_path: String,
    pub download_path: String,
    /// What is served at `download_path`.
    pub download: Json,
}

impl Publisher {
    pub const VERSIONS_PATH: &str = "/v1/providers/acme/null/versions";

    pub fn with_expired_key() -> Self {
        let mut key = new_key(Timestamp::from_secs(1_600_000_000));
        let user = &mut key.details.users[0];
        let mut config = user.signatures[0].config().unwrap().clone();
        let second = std::time::Duration::from_secs(1).try_into().unwrap();
        let lifetime = Subpacket::regular(SubpacketData::KeyExpirationTime(second));
        config.hashed_subpackets.push(lifetime.unwrap());
        let (secret, password) = (&key.primary_key, Password::empty());
        let signature = config.sign_certification(
            secret,
            secret.public_key(),
            &password,
            Tag::UserId,
            &user.id,
        );
        user.signatures = vec![signature.unwrap()];
        Self { key, ..Self::new() }
    }

    pub fn new() -> Self {
        let config = fs::read_to_string(mirror_only_config()).unwrap();
        let mirror = Path::new(config.split('"').nth(1).unwrap());
        let first = |folder: &Path| fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
        let package = first(&first(&mirror.join("registry.opentofu.org/hashicorp/null")));
        let files = fs::read_dir(&package).unwrap().map(|entry| entry.unwrap().path());
        let program = files.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
        Self {
            key: new_key(Timestamp::now()),
            platform: package.file_name().unwrap().to_str().unwrap().into(),
            program: fs::read(program).unwrap(),
        }
    }

    pub fn sign(&self, document: &[u8]) -> Vec<u8> {
        let (key, hash) = (&self.key.primary_key, HashAlgorithm::Sha256);
        let signature = DetachedSignature::sign_binary_data(
            thread_rng(),
            key,
            &Password::empty(),
            hash,
            document,
        );
        pgp::ser::Serialize::to_bytes(&signature.unwrap()).unwrap()
    }

    pub fn list(&self, server: &Server, versions: &[&str]) {
        let (os, arch) = self.platform.split_once('_').unwrap();
        let platforms = json!([{"os": os, "arch": arch}]);
        let entry =
            |version| json!({"version": version, "protocols": ["5.0"], "platforms": platforms});
        let versions: Vec<_> = versions.iter().map(entry).collect();
        server.serve(Self::VERSIONS_PATH, Answer::json(json!({"versions": versions})));
    }

    /// As the only version that is listed. `notice` tells one build of it from another.
    pub fn publish(&self, server: &Server, version: &str, notice: &str) -> Release {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let program = format!("terraform-provider-null_v{version}");
        zip.start_file(program, stored.unix_permissions(0o755)).unwrap();
        zip.write_all(&self.program).unwrap();
        zip.add_directory("docs", stored).unwrap();
        zip.start_file("docs/NOTICE", SimpleFileOptions::default()).unwrap();
        zip.write_all(notice.as_bytes()).unwrap();
        let zip = zip.finish().unwrap().into_inner();

        let (os, arch) = self.platform.split_once('_').unwrap();
        let file_name = format!("terraform-provider-null_{version}_{os}_{arch}.zip");
        let checksum = hex(openssl::sha::sha256(&zip));
        let sums = format!("{}  other_plan9_mips.zip\n{checksum}  {file_name}\n", "0".repeat(64));
        let [zip_path, sums_path, signature_path] = [&file_name, "SHA256SUMS", "SHA256SUMS.sig"]
            .map(|name| format!("/files/{version}/{name}"));
        let key = json!({
            "key_id": self.key.legacy_key_id().to_string(),
            "ascii_armor": self.key.to_public_key().to_armored_string(Default::default()).unwrap(),
        });
        let download = json!({
            "protocols": ["5.0"], "os": os, "arch": arch, "filename": file_name, "shasum": checksum,
            "download_url": zip_path, "shasums_url": sums_path,
            "shasums_signature_url": signature_path, "signing_keys": {"gpg_public_keys": [key]},
        });
        let download_path = format!("/v1/providers/acme/null/{version}/download/{os}/{arch}");
        server.serve(&zip_path, Answer::ok(zip.clone()));
        server.serve(&signature_path, Answer::ok(self.sign(sums.as_bytes())));
        server.serve(&sums_path, Answer::ok(sums));
        server.serve(&download_path, Answer::json(download.clone()));
        self.list(server, &[version]);
        Release { zip, file_name, zip_path, sums_path, signature_path, download_path, download }
    }
}

fn new_key(created: Timestamp) -> SignedSecretKey {
    let mut key = SecretKeyParamsBuilder::default();
    key.key_type(KeyType::Ed25519Legacy).can_sign(true).can_certify(true);
    key.primary_user_id("Acme <acme@example.com>".into());
    key.created_at(created).build().unwrap().generate(thread_rng()).unwrap()
}
