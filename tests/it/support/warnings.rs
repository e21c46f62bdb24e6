use tempfile::NamedTempFile;
use tracing::subscriber::DefaultGuard;

/// The warnings and errors that this thread logs while this lives.
pub(crate) struct Warnings {
    file: NamedTempFile,
    _guard: DefaultGuard,
}

impl Warnings {
    pub(crate) fn record() -> Self {
        let file = NamedTempFile::new().unwrap();
        let logger =
            tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_ansi(false);
        let logger = logger.with_writer(file.reopen().unwrap()).finish();
        Self { file, _guard: tracing::subscriber::set_default(logger) }
    }

    pub(crate) fn text(&self) -> String {
        std::fs::read_to_string(&self.file).unwrap()
    }
}
