use std::fmt;
use std::time::Duration;

use crate::Message;

/// Whether a queue has a feature, and who supplies it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Support {
    /// The broker does it.
    Native,
    /// The engine does it, so only CloudBridge clients honour it.
    Emulated,
    /// Asking for it is an error.
    #[default]
    Unsupported,
}

impl Support {
    /// True if native or emulated.
    pub fn is_supported(self) -> bool {
        self != Self::Unsupported
    }
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Emulated => "emulated",
            Self::Unsupported => "unsupported",
        })
    }
}

/// How a driver keeps what [`Settlement::attempts`](crate::queue::Settlement::attempts) tells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttemptStorage {
    /// It keeps nothing. The engine counts in its process, or sends a copy that has the count.
    #[default]
    None,
    /// A release replaces the message with a copy. The copy has the attempts, and as many earlier
    /// deliveries as they have failures.
    Copy,
    /// A release or an extension stores them beside the message.
    InPlace,
}

/// What one queue can do. The engine and the conformance suite decide from this alone.
///
/// A driver starts from `default()`, which claims nothing, and sets what its broker has. It never
/// says [`Support::Emulated`]: the engine adds that in what it shows to applications.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Capabilities {
    /// A message can be sent with a delay, natively up to [`Limits::max_delay`].
    pub delay: Support,
    /// This queue keeps the messages of a group in order.
    pub ordering: Support,
    /// A repeated deduplication id is accepted and dropped.
    pub deduplication: Support,
    /// Native if [`Action::DeadLetter`](crate::queue::Action::DeadLetter) works.
    pub dead_letter: Support,
    /// Messages can be read without being delivered.
    pub peek: Support,
    /// Every send needs a deduplication id; the engine makes up a missing one.
    pub requires_deduplication_id: bool,
    /// A message with no deduplication id is dropped if a recent one had the same body.
    pub deduplicates_by_content: bool,
    /// The broker may drop a repeated id although `deduplication` does not say so, because the
    /// queue's settings cannot be read. Every copy then gets a fresh id.
    pub may_deduplicate: bool,
    /// Received messages have a delivery count.
    pub counts_deliveries: bool,
    /// The broker counts an envelope's deliveries in its `attempts`. That number also rises with a
    /// crash, so the engine takes the failures from the driver and not from the body.
    pub counts_in_envelopes: bool,
    /// A release with `counts: false` leaves the delivery count as it was before the receive.
    pub uncounted_release: bool,
    /// Where the driver keeps a message's [`Attempts`](crate::queue::Attempts).
    pub attempts: AttemptStorage,
    /// The driver has the broker push messages ahead of the polls, and heeds
    /// [`Subscription::expect_demand`](crate::queue::Subscription::expect_demand).
    pub prefetches: bool,
    /// This ordered queue knows no groups. One subscription at a time gets all its messages, oldest
    /// first, and the engine holds each back until its group's turn.
    ///
    /// Such a lease may have a deadline that `Extend` cannot move. Before it comes, the engine gives
    /// back all that it holds, and only then receives again.
    pub single_consumer: bool,
    /// A receive heeds [`max_groups`](crate::queue::Receive::max_groups) and `max_per_group`. The
    /// followers in a group can be given back uncounted while its first message stays leased.
    /// A quick listener then takes long runs of each group.
    pub limits_groups: bool,
    /// [`Subscription::pick`](crate::queue::Subscription::pick) works. It needs a native peek and
    /// exact counts.
    pub picks: bool,
    /// A receive returns early when it is told to stop. Without this a shutdown waits for it, since
    /// the broker would lease messages to a poll that nobody reads.
    pub interruptible_receive: bool,
    /// The counts of ready, leased and delayed messages are all known, and never lag.
    pub exact_stats: bool,
    /// Once a send has failed an entry, it stores no later entry of the same group.
    pub stops_group_at_failure: bool,
    /// BabelQueue's SDKs read this broker too, so an envelope must not rely on an emulated delay.
    pub has_babelqueue_peers: bool,
    /// Those SDKs put nothing beside an envelope here, so the `bq-*` headers that only repeat it
    /// are left off.
    pub bare_envelopes: bool,
    /// A body that is no envelope is dead-lettered, also where `onUnknownUrn` says to delete.
    pub keeps_poison: bool,
    /// The provider's settings for this queue also hold for a dead-letter queue that has none.
    pub dead_letters_share_settings: bool,
    /// Sizes, counts and times.
    pub limits: Limits,
}

/// The limits of one queue. The engine keeps within them, so a driver need not split or wrap.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The largest message, as [`Limits::size_of`] measures it.
    pub max_message_bytes: usize,
    /// Bytes that the broker counts per header, beyond its name and value.
    pub header_overhead: usize,
    /// Headers on one message.
    pub max_headers: usize,
    /// A header in which the driver notes the types that another producer gave its headers, so that
    /// a copy gets them back. The driver does not send it on, so it takes no room on this queue.
    pub types_header: Option<&'static str>,
    /// Whether the broker carries this body unchanged. It must accept non-empty printable ASCII.
    pub accepts_body: fn(&[u8]) -> bool,
    /// Whether the broker carries this header name and value unchanged.
    pub accepts_header: fn(&str, &str) -> bool,
    /// Whether the broker takes this as a group or deduplication id. It must accept a UUID.
    pub accepts_id: fn(&str) -> bool,
    /// Messages in one send.
    pub max_send_batch: usize,
    /// Bytes in one send. A single message within `max_message_bytes` is always allowed.
    pub max_send_bytes: usize,
    /// Sends worth having in flight at once.
    pub parallel_sends: usize,
    /// Messages in one receive.
    pub max_receive_batch: usize,
    /// The longest wait of one receive.
    pub max_receive_wait: Duration,
    /// The wait of one receive, where the provider's own settings replace `receiveWaitSeconds`.
    pub default_receive_wait: Option<Duration>,
    /// Where counts are not exact: how long receives must bring nothing before the queue is taken
    /// to have nothing ready.
    pub quiet_time: Duration,
    /// Entries in one settle. Where requests are limited in bytes, allow for the longest receipt.
    pub max_settle_batch: usize,
    /// The longest native delay.
    pub max_delay: Duration,
    /// The longest time for which a message can be given back; zero if it returns at once.
    pub max_release_delay: Duration,
    /// The broker rounds due times, so a delay or a release can end up to this much early.
    pub delay_rounding: Duration,
    /// The lease that a receive takes when the subscriber asks for none.
    pub default_lease: Duration,
    /// The shortest lease that a receive takes, whatever the subscriber asks for.
    pub min_lease: Duration,
    /// The longest lease that one receive or extension can ask for.
    pub max_lease: Duration,
    /// How long one delivery can be held in all, however often it is extended.
    pub max_hold: Option<Duration>,
    /// The broker dead-letters a message by itself after this many deliveries.
    pub delivery_limit: Option<u32>,
    /// The broker drops a message of this age.
    pub retention: Option<Duration>,
}

impl Limits {
    /// The size of `message` as the broker counts it.
    pub fn size_of(&self, message: &Message) -> usize {
        message.size() + message.headers().len() * self.header_overhead
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_bytes: 1 << 20,
            header_overhead: 0,
            max_headers: usize::MAX,
            types_header: None,
            accepts_body: |_| true,
            accepts_header: |_, _| true,
            accepts_id: |_| true,
            max_send_batch: 10,
            max_send_bytes: 1 << 20,
            parallel_sends: 8,
            max_receive_batch: 10,
            max_receive_wait: Duration::from_secs(20),
            default_receive_wait: None,
            quiet_time: Duration::ZERO,
            max_settle_batch: 10,
            max_delay: Duration::ZERO,
            max_release_delay: Duration::ZERO,
            delay_rounding: Duration::ZERO,
            default_lease: Duration::from_secs(30),
            min_lease: Duration::ZERO,
            max_lease: Duration::from_secs(12 * 60 * 60),
            max_hold: None,
            delivery_limit: None,
            retention: None,
        }
    }
}
