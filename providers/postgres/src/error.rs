use cloudbridge_core::{Error, ErrorKind, Result, store};
use sqlx::{Connection, PgConnection};

const TLS_FAILED: (ErrorKind, &str) = (
    ErrorKind::Config,
    "TLS failed; check `sslmode` and `sslrootcert` in the URL (`channel_binding=require` makes the \
     mode `verify-full`)",
);

/// Keeps sqlx's error as the source, so that an application can tell a serialisation failure.
pub(crate) fn translate(error: sqlx::Error) -> Error {
    use sqlx::Error::{Database, Decode, Io, PoolClosed, PoolTimedOut, Tls};

    let (kind, problem) = match &error {
        Database(refusal) if refusal.code().as_deref() == Some("CB404") => {
            return store::no_such_queue();
        }
        Database(refusal) => by_state(&refusal.code().unwrap_or_default()),
        // This is how rustls refuses a certificate.
        Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData => TLS_FAILED,
        Io(_) | PoolClosed => (ErrorKind::Unavailable, "the connection to PostgreSQL failed"),
        PoolTimedOut => (
            ErrorKind::Unavailable,
            "there is no connection to PostgreSQL; check that it is up at cloud.postgres.url, that \
             it is no standby, and that cloud.postgres.maxConnections is enough",
        ),
        Decode(_) => (ErrorKind::InvalidData, "a row is not as CloudBridge writes it"),
        Tls(_) => TLS_FAILED,
        _ => (ErrorKind::Other, "the call to PostgreSQL failed"),
    };
    Error::new(kind, problem).with_source(error)
}

/// An exception of our own functions that their caller acts on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refusal {
    /// A receive has met the settlement of a lease that had run out.
    Raced,
    NoTarget,
    TargetOfOtherKind,
}

impl Refusal {
    pub(crate) fn of(error: &Error) -> Option<Self> {
        let cause = std::error::Error::source(error)?.downcast_ref::<sqlx::Error>()?;
        match &*cause.as_database_error()?.code()? {
            "CB409" => Some(Self::Raced),
            "CB410" => Some(Self::NoTarget),
            "CB411" => Some(Self::TargetOfOtherKind),
            _ => None,
        }
    }
}

/// Whether the connection is broken or leads to the wrong server, as the others then likely do.
pub(crate) fn spoils_connection(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(refusal) => refusal.code().is_some_and(|state| {
            // A write in a read-only session, a connection's fault, or the server's shutdown.
            ["25006", "08", "57P"].iter().any(|start| state.starts_with(start))
        }),
        other => matches!(other, sqlx::Error::Io(_) | sqlx::Error::Protocol(_)),
    }
}

/// Whether the statement gave up waiting for a lock, or was chosen to end a deadlock.
pub(crate) fn is_lock_conflict(error: &sqlx::Error) -> bool {
    let state = error.as_database_error().and_then(|refusal| refusal.code());
    matches!(state.as_deref(), Some("55P03" | "40P01"))
}

fn by_state(sqlstate: &str) -> (ErrorKind, &'static str) {
    match (sqlstate, sqlstate.get(..2).unwrap_or_default()) {
        ("42P01" | "42883", _) => (
            ErrorKind::NotFound,
            "CloudBridge's tables do not exist where `search_path` leads; those of the outbox and \
             inbox come from `cloudbridge outbox init` or `Outbox::create_tables`",
        ),
        ("3F000", _) => (ErrorKind::Config, "no schema of `search_path` exists; create it"),
        ("26000" | "42P05", _) => (
            ErrorKind::Config,
            "the pooler does not keep prepared statements; set cloud.postgres.preparedStatements \
             to false",
        ),
        ("3D000", _) => (ErrorKind::Config, "the database does not exist; check the URL"),
        ("42501", _) => (ErrorKind::Unauthorized, "the PostgreSQL user lacks a privilege"),
        (_, "28") => (ErrorKind::Unauthorized, "PostgreSQL refused the user or the password"),
        (_, "40") => (ErrorKind::Unavailable, "the transaction met another; run it again"),
        ("25006", _) => (ErrorKind::Unavailable, "PostgreSQL is a standby, or read-only"),
        ("25P03" | "55P03", _) | (_, "08" | "53" | "57") => {
            (ErrorKind::Unavailable, "PostgreSQL cannot serve this now")
        }
        (_, "22") => (ErrorKind::InvalidInput, "PostgreSQL refused a value"),
        _ => (ErrorKind::Other, "PostgreSQL refused a statement"),
    }
}

pub(crate) fn check_in_transaction(connection: &PgConnection) -> Result<()> {
    if connection.is_in_transaction() {
        return Ok(());
    }
    let problem = "the connection is in no transaction, so this would commit alone; call `begin`";
    Err(Error::new(ErrorKind::InvalidInput, problem))
}
