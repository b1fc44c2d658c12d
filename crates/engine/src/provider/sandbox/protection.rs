//! The parts of the sandbox, which kernels have gained one by one.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protection {
    /// Reading and writing files, and reading or tracing other processes. Linux 5.13.
    Files,
    /// Emptying a file that may not be written. Linux 6.2.
    Truncation,
    /// Signalling other processes. Linux 6.12, as is the next.
    Signals,
    AbstractSockets,
}

impl Protection {
    pub const ALL: [Self; 4] =
        [Self::Files, Self::Truncation, Self::Signals, Self::AbstractSockets];

    pub fn name(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::Truncation => "truncation",
            Self::Signals => "signals",
            Self::AbstractSockets => "abstract_sockets",
        }
    }

    pub fn is_available(self) -> bool {
        super::kernel::offers(self)
    }
}
