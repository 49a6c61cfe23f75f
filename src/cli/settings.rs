//! The arguments that say where settings come from, and the reading that `config` leaves
//! to its caller: the file, the environment and the machine's name.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::config::{self, BrokerConfig, ConfigError, Inputs, Loaded, Notice, SettingsFile};

/// Far above any real settings file, so that naming another file by mistake fails quickly.
const FILE_BYTES_MAX: u64 = 256 * 1024;

#[derive(clap::Args)]
pub struct Settings {
    /// Settings in the format of Kafka's server.properties; KAFKA_* variables overrule them
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,

    /// A setting that overrules the file and the variables; may be repeated
    #[arg(long = "override", value_name = "key=value")]
    overrides: Vec<String>,
}

/// Why there are no settings to start with.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read the settings file {path:?}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot learn this machine's name: {0}")]
    HostName(#[from] nix::Error),
    #[error(transparent)]
    Refused(#[from] ConfigError),
}

impl Settings {
    /// Reads and checks the settings.
    pub fn read(&self) -> Result<Loaded, SettingsError> {
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Ok(config::load(&Inputs {
            file: self.file.as_deref().map(read_file).transpose()?,
            variables: variables.collect(),
            overrides: self.overrides.clone(),
            host_name: text(nix::unistd::gethostname()?),
        })?)
    }

    /// The same, and logs what the operator should know of them.
    pub fn load(&self) -> Result<BrokerConfig, SettingsError> {
        let loaded = self.read()?;
        for notice in loaded.notices {
            match notice {
                Notice::Information(message) => tracing::info!("{message}"),
                Notice::Warning(message) => tracing::warn!("{message}"),
            }
        }
        Ok(loaded.config)
    }
}

pub(super) fn read_file(path: &Path) -> Result<SettingsFile, SettingsError> {
    let unreadable = |cause| SettingsError::File {
        path: path.to_owned(),
        cause,
    };
    let mut bytes = Vec::new();
    let size = File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if size as u64 > FILE_BYTES_MAX {
        let cause = format!("it has more than {FILE_BYTES_MAX} bytes");
        return Err(unreadable(io::Error::other(cause)));
    }
    Ok(SettingsFile {
        name: path.display().to_string(),
        bytes,
    })
}
