//! The application's own limits on receiving.

use crate::handler::BackPressureMode;
use crate::queue::consume::Room;

/// Limits receiving. Before each poll every policy is asked, and the smallest grant wins.
///
/// ```
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicBool, Ordering};
/// use cloudbridge::listener::{BackPressure, Room};
///
/// struct WhileDatabaseIsUp(Arc<AtomicBool>);
///
/// impl BackPressure for WhileDatabaseIsUp {
///     fn grant(&self, room: &Room<'_>) -> usize {
///         if self.0.load(Ordering::Relaxed) { room.free() } else { 0 }
///     }
/// }
/// ```
pub trait BackPressure: Send + Sync + 'static {
    /// The most that a poll may ask for now; no poll asks for more than [`Room::free`]. After a 0
    /// it is asked again within 100 ms. It must not block.
    fn grant(&self, room: &Room<'_>) -> usize;
}

impl BackPressure for BackPressureMode {
    fn grant(&self, room: &Room<'_>) -> usize {
        room.granted_by(*self)
    }
}
