//! What people write and what clients log in with.

mod commands;
mod security;
mod settings;

use super::{Parser, Target};

pub const TARGET: Target = Target {
    name: "text",
    parsers: &[
        Parser::new(settings::file, settings::files),
        Parser::new(settings::environment, settings::environments),
        Parser::new(settings::change, settings::changes),
        Parser::new(settings::address, settings::addresses),
        Parser::new(security::jaas, security::jaas_texts),
        Parser::new(security::tokens, security::token_lists),
        Parser::new(security::conversation, security::conversations),
        Parser::new(security::principal_rules, security::rule_lists),
        Parser::new(security::certificate, security::certificates),
        Parser::new(security::pem, security::pem_texts),
        Parser::new(commands::argument, commands::arguments),
        Parser::new(commands::shown, commands::values),
    ],
};
