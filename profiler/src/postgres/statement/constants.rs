//! Finds the values that the lexer alone takes for names, keywords or operators.
//!
//! Some are ordinary: the sign of a number, `NULL`, and the unquoted value of a setting. Others are mistakes, such as
//! a password in double quotes or in none. The server rejects those, but still shows them as the session's last
//! statement.

use super::lexer::{Kind, Token};

/// The most bytes in a name. Anything longer in double quotes was meant as a string.
const MAX_NAME_BYTES: usize = 63;

/// The keywords that a value, rather than an operator, follows.
const BEFORE_A_VALUE: &[&str] = &[
    "and", "or", "select", "where", "when", "then", "else", "between", "limit", "offset", "like",
    "case", "having", "return",
];

/// What a statement does, as far as that decides where it has secrets.
#[derive(Clone, Copy, PartialEq)]
enum Command {
    Other,
    /// The statement creates or alters a role, a user mapping, a subscription or the like.
    Administration,
    Copy,
    /// The statement changes a setting, whose name is being read.
    SettingName,
    SettingValue,
}

/// Changes the kind of each token that is a value or the cast of one, and joins the parts of a value.
pub fn mark<'a>(tokens: impl Iterator<Item = Token<'a>>) -> Vec<Token<'a>> {
    let mut tokens = tokens.peekable();
    let mut marked: Vec<Token> = Vec::with_capacity(32);
    let mut command = Command::Other;
    while let Some(mut token) = tokens.next() {
        let next = tokens.peek();
        if expects_secret(&marked, command) && !is_well_formed_secret(&token, next) {
            // Nothing says where a secret ends if it is not quoted properly.
            marked.push(Token { kind: Kind::Rest, ..token });
            break;
        }
        token.kind = kind_in_context(&marked, &token, next, command);
        command = command_after(&marked, &token, command);
        match (marked.as_mut_slice(), token.kind) {
            ([.., last], Kind::String) if last.kind == Kind::String => {}
            ([before @ .., sign], Kind::Literal)
                if (sign.is_symbol(b'-') || sign.is_symbol(b'+')) && expects_value(before) =>
            {
                sign.kind = Kind::Literal;
            }
            _ => marked.push(token),
        }
    }
    marked
}

fn command_after(before: &[Token], token: &Token, command: Command) -> Command {
    const ADMINISTERED: &[&str] =
        &["role", "user", "group", "subscription", "server", "system", "database"];
    let is_first = || before.last().is_none_or(|last| last.is_symbol(b';'));
    match command {
        _ if token.is_symbol(b';') => Command::Other,
        Command::Other if is_first() && token.is_word("set") => Command::SettingName,
        Command::Other if is_first() && token.is_word("copy") => Command::Copy,
        Command::Other
            if before.last().is_some_and(|last| last.is_any_word(&["create", "alter"]))
                && token.is_any_word(ADMINISTERED) =>
        {
            Command::Administration
        }
        Command::Administration if token.is_word("set") => Command::SettingName,
        Command::SettingName if token.is_symbol(b'=') || token.is_word("to") => {
            Command::SettingValue
        }
        _ => command,
    }
}

/// Whether a password, a connection string or a shell command comes next.
fn expects_secret(before: &[Token], command: Command) -> bool {
    match (before, command) {
        // This is how other databases set a password.
        ([.., first, second], _) if second.is_word("by") && first.is_word("identified") => true,
        ([.., last], Command::Administration) => last.is_any_word(&["password", "connection"]),
        ([.., last], Command::SettingName) => last.is_word("password"),
        ([.., last], Command::Copy) => last.is_word("program"),
        _ => false,
    }
}

/// Whether it is certain where a secret ends. Text that clings to a string betrays a quote inside the secret.
fn is_well_formed_secret(token: &Token, next: Option<&Token>) -> bool {
    let ends_cleanly = next.is_none_or(|next| {
        next.follows_space || b";,)".iter().any(|&symbol| next.is_symbol(symbol))
    });
    let is_quoted = token.kind == Kind::String
        && (token.text.ends_with(b"'") || token.text.ends_with(b"$") || next.is_none());
    ends_cleanly && (is_quoted || token.is_any_word(&["null", "limit"]))
}

fn kind_in_context(
    before: &[Token],
    token: &Token,
    next: Option<&Token>,
    command: Command,
) -> Kind {
    match token.kind {
        Kind::Word | Kind::Quoted if command == Command::SettingValue => Kind::Literal,
        Kind::Quoted if is_meant_as_string(before, token, next) => Kind::Literal,
        _ if continues_cast(before, token, next) => Kind::Cast,
        Kind::Word if token.is_any_word(&["null", "true", "false"]) && expects_value(before) => {
            Kind::Literal
        }
        Kind::Word if token.is_word("default") && expects_value(before) => Kind::Parameter,
        kind => kind,
    }
}

/// Whether a name in double quotes is too long for a name, is a connection string, or is compared with a password.
fn is_meant_as_string(before: &[Token], token: &Token, next: Option<&Token>) -> bool {
    let is_password = match before {
        [.., name, operator] if operator.is_symbol(b'=') => {
            name.is_word("password") || name.text == b"\"password\""
        }
        [.., name] => name.is_word("password"),
        [] => false,
    };
    token.text.len() > MAX_NAME_BYTES + 2
        || token.text.contains(&b'=')
        || token.text.windows(3).any(|bytes| bytes == b"://")
        || is_password && !next.is_some_and(|next| next.is_symbol(b'.'))
}

/// Whether the token is part of a `::type` or `::type[]` after a value. Drivers add such a cast to some values and
/// not to others, such as `NULL`.
fn continues_cast(before: &[Token], token: &Token, next: Option<&Token>) -> bool {
    let Some(last) = before.last() else { return false };
    let precedes = |symbol| next.is_none_or(|next| next.is_symbol(symbol));
    match (last.kind, last.text) {
        (Kind::String | Kind::Literal | Kind::Parameter, _) => {
            token.is_symbol(b':') && precedes(b':')
        }
        (Kind::Cast, b":") => token.is_symbol(b':') || token.kind == Kind::Word,
        (Kind::Cast, b"[") => token.is_symbol(b']'),
        (Kind::Cast, _) => token.is_symbol(b'[') && precedes(b']'),
        _ => false,
    }
}

/// Whether an operand comes next, so that a minus sign is no subtraction and `NULL` is no part of `IS NULL`.
fn expects_value(before: &[Token]) -> bool {
    before.last().is_some_and(|last| match last.kind {
        Kind::Symbol => !last.is_symbol(b')') && !last.is_symbol(b']'),
        _ => last.is_any_word(BEFORE_A_VALUE),
    })
}
