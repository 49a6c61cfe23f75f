//! `corelog user`: lists, sets and deletes the users that log in by SCRAM.
//!
//! A password is never an argument, which other processes and the shell's history would show.

use std::io::{self, IsTerminal};

use console::Term;

use super::Outcome;
use super::client::Administration;
use super::output::{Table, listed};
use crate::admin::{AdminError, UserCredential};
use crate::security::sasl::{ITERATIONS, Mechanism, ScramHash};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the users with their mechanisms
    List,
    /// Create a user or change their password, which is asked for or read from standard input
    #[command(alias = "create")]
    Set {
        #[command(flatten)]
        user: User,
        /// How often the password is hashed
        #[arg(long, default_value_t = *ITERATIONS.start())]
        iterations: u32,
    },
    /// Delete a user's credentials. Their ACLs and open connections stay
    Delete(User),
}

#[derive(clap::Args)]
pub struct User {
    name: String,
    /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
    #[arg(long, value_parser = hash)]
    mechanism: Option<ScramHash>,
}

impl User {
    fn hashes(&self) -> Vec<ScramHash> {
        (self.mechanism).map_or(ScramHash::ALL.to_vec(), |hash| vec![hash])
    }
}

fn hash(text: &str) -> Result<ScramHash, &'static str> {
    match Mechanism::named(&text.to_uppercase()) {
        Some(Mechanism::Scram(hash)) => Ok(hash),
        _ => Err("choose SCRAM-SHA-256 or SCRAM-SHA-512"),
    }
}

fn mechanism(credential: &UserCredential) -> &'static str {
    Mechanism::Scram(credential.hash).name()
}

pub async fn run(arguments: Administration<Action>) -> Outcome {
    let (admin, output) = (arguments.client.connect().await?, arguments.output);
    let (verb, user, credentials) = match arguments.action {
        Action::List => {
            let credentials = admin.credentials().await?;
            return output.show(&credentials, || table(&credentials));
        }
        Action::Set { user, iterations } => {
            let password = read_password()?;
            let credentials =
                Vec::from_iter(user.hashes().into_iter().map(|hash| UserCredential {
                    user: user.name.clone(),
                    hash,
                    iterations,
                }));
            for credential in &credentials {
                admin.set_credential(credential, &password).await?;
            }
            ("Set", user.name, credentials)
        }
        Action::Delete(user) => {
            let mut credentials = admin.credentials().await?;
            credentials.retain(|it| it.user == user.name && user.hashes().contains(&it.hash));
            if credentials.is_empty() {
                return Err(
                    AdminError::Missing(format!("such credential of {:?}", user.name)).into(),
                );
            }
            for credential in &credentials {
                admin.delete_credential(credential).await?;
            }
            ("Deleted", user.name, credentials)
        }
    };
    let mechanisms = listed(credentials.iter().map(mechanism));
    let text = || format!("{verb} the password of {user:?} for {mechanisms}.");
    output.show(&credentials, text)
}

fn table(credentials: &[UserCredential]) -> String {
    let mut table = Table::new(["USER", "MECHANISM", ">ITERATIONS"]);
    for credential in credentials {
        let (user, iterations) = (credential.user.clone(), credential.iterations.to_string());
        table.add([user, mechanism(credential).to_owned(), iterations]);
    }
    table.to_string()
}

fn read_password() -> Outcome<String> {
    let password = if io::stdin().is_terminal() {
        let ask = |prompt| {
            let terminal = Term::stderr();
            terminal.write_str(prompt)?;
            terminal.read_secure_line()
        };
        let password = ask("Password: ")?;
        if ask("Once more: ")? != password {
            return Err("the two passwords differ".into());
        }
        password
    } else {
        io::stdin().lines().next().transpose()?.unwrap_or_default()
    };
    match password.trim_start_matches('\u{feff}') {
        "" => Err("the password is empty".into()),
        password => Ok(password.to_owned()),
    }
}
