//! The fixed words that the database, the API and the metrics share.

macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, sqlx::Type, strum::VariantArray)]
        #[sqlx(type_name = "text")]
        pub enum $name {
            $($(#[$note])* #[serde(rename = $word)] #[sqlx(rename = $word)] $variant,)+
        }

        // Derived, it would publish the notes on the variants, which are not for clients.
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "enum": [$($word),+] })
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)+ })
            }
        }
    };
}

words! {
    StackStatus {
        Pending = "pending",
        InSync = "in_sync",
        Drifted = "drifted",
        OutOfSync = "out_of_sync",
        AwaitingApproval = "awaiting_approval",
        Applying = "applying",
        Blocked = "blocked",
        /// Only shown, never stored.
        Paused = "paused",
        Failed = "failed",
    }
}

words! {
    /// How a stack stands to the backend that it declares.
    #[derive(Default)]
    BackendMode {
        /// It declares none, or got its state in another way.
        #[default]
        Unused = "unused",
        /// Neither the backend nor the stack has a state.
        Empty = "empty",
        /// The stack's state is a copy of the backend's.
        Watched = "watched",
        WrittenBack = "written_back",
        /// The state has moved in, and the backend's copy is left as it was.
        Detached = "detached",
    }
}

words! {
    RunStatus {
        /// Also an approved run, which only its `RunPhase` tells apart.
        Planning = "planning",
        /// Only shown.
        Planned = "planned",
        NoChanges = "no_changes",
        AwaitingApproval = "awaiting_approval",
        Applying = "applying",
        Applied = "applied",
        Failed = "failed",
        Interrupted = "interrupted",
        Cancelled = "cancelled",
        Rejected = "rejected",
        Superseded = "superseded",
    }
}

words! {
    Trigger {
        Commit = "commit",
        /// A routine check that could not plan.
        Check = "check",
        Drift = "drift",
        Inputs = "inputs",
        Manual = "manual",
        Preview = "preview",
    }
}

words! {
    /// What a run plans. Runs of different kinds can wait at the same time.
    RunKind {
        NewInputs = "new_inputs",
        /// The whole plan of the baseline, for a change that is no drift.
        Baseline = "baseline",
        /// It undoes the drift of some objects, and holds all else.
        Correction = "correction",
        /// A person's request to replace, refresh or destroy.
        Request = "request",
        Preview = "preview",
    }
}

words! {
    RequestKind {
        Replace = "replace",
        RefreshOnly = "refresh_only",
        Destroy = "destroy",
    }
}

words! {
    CheckResult {
        InSync = "in_sync",
        Differs = "differs",
        Failed = "failed",
    }
}

words! {
    PlanFormat {
        Json = "json",
        Text = "text",
    }
}

words! {
    /// Why a session signs nobody in.
    SessionEnd {
        SignedOut = "signed_out",
        Replaced = "replaced",
        Expired = "expired",
        TokenEnded = "token_ended",
        NoGrant = "no_grant",
        NotConfirmed = "not_confirmed",
    }
}

words! {
    TokenStatus {
        Active = "active",
        Expired = "expired",
        Revoked = "revoked",
    }
}

impl SessionEnd {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::SignedOut => "you have signed out",
            Self::Replaced => "another sign-in has replaced your session",
            Self::Expired => "your session has ended, as each does after 12 hours",
            Self::TokenEnded => "the token that you signed in with is no longer valid",
            Self::NoGrant => {
                "your session has ended, since no entry of `sso.grants` is for you any more"
            }
            Self::NotConfirmed => {
                "your session has ended, since the identity provider no longer confirms it"
            }
        }
    }
}

impl RunStatus {
    /// A run never leaves one of these.
    pub const FINAL: [Self; 8] = [
        Self::Planned,
        Self::NoChanges,
        Self::Applied,
        Self::Failed,
        Self::Interrupted,
        Self::Cancelled,
        Self::Rejected,
        Self::Superseded,
    ];
}
