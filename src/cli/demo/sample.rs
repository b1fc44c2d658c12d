//! The demo's folder: a repository, a clone of it to push from, and the settings.

use std::path::{Path, PathBuf};
use std::{fs, io};

use git2::{Repository, RepositoryInitOptions};

pub const STACK: &str = "hello";
/// The folder that the stack may write.
const MANAGED: &str = "managed";
const FILES: [(&str, &str); 2] =
    [("main.tf", include_str!("main.tf")), ("terraform.tfvars", "greeting = \"Hello\"\n")];

pub struct Sample {
    pub settings: PathBuf,
    pub clone: PathBuf,
    pub managed_file: PathBuf,
    /// The address of the API whose object it manages.
    pub cloud: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SampleError {
    #[error("cannot write the sample: {0}")]
    Disk(#[from] io::Error),
    #[error("cannot make the sample repository: {}", .0.message())]
    Git(#[from] git2::Error),
}

impl Sample {
    pub fn create(folder: &Path, cloud: &str) -> Result<Self, SampleError> {
        let sample = Self {
            settings: folder.join("aplomb.toml"),
            clone: folder.join("clone"),
            managed_file: folder.join(MANAGED).join("hello.txt"),
            cloud: cloud.into(),
        };
        let origin = folder.join("origin.git");
        Repository::init_opts(
            &origin,
            RepositoryInitOptions::new().bare(true).initial_head("main"),
        )?;
        let clone = Repository::init_opts(
            &sample.clone,
            RepositoryInitOptions::new().initial_head("main"),
        )?;
        for (name, text) in FILES {
            fs::write(sample.clone.join(name), text)?;
        }
        commit_and_push(&clone, &origin)?;

        fs::create_dir(folder.join(MANAGED))?;
        let folder = toml::Value::from(folder.join(MANAGED).to_string_lossy().as_ref());
        let settings = format!(
            "data_dir = \"data\"\n\n\
             [repositories.sample]\nurl = \"origin.git\"\n\n\
             [stacks.{STACK}]\nrepository = \"sample\"\napply = \"auto\"\ninterval = \"2s\"\n\
             writable_paths = [{folder}]\nvars.folder = {folder}\nvars.cloud = \"{cloud}\"\n"
        );
        fs::write(&sample.settings, settings)?;
        Ok(sample)
    }
}

fn commit_and_push(clone: &Repository, origin: &Path) -> Result<(), git2::Error> {
    // The printed commands must work on a machine where Git has never been set up.
    let mut config = clone.config()?;
    config.set_str("user.name", "Demo")?;
    config.set_str("user.email", "demo@example.com")?;
    config.set_bool("commit.gpgsign", false)?;

    let mut index = clone.index()?;
    FILES.iter().try_for_each(|(name, _)| index.add_path(Path::new(name)))?;
    index.write()?;
    let (tree, author) = (clone.find_tree(index.write_tree()?)?, clone.signature()?);
    clone.commit(Some("HEAD"), &author, &author, "Say hello", &tree, &[])?;
    clone.remote("origin", &origin.to_string_lossy())?.push(&["refs/heads/main"], None)
}
