//! Rendezvous. The sender says that it is ready to send (RTS). Once a receive has matched, its side reads the data and
//! acknowledges (ATS), or says that it is ready to receive (RTR), and the sender's responder moves the data.

mod receiver;
mod responder;
mod sends;

pub use self::receiver::answer_rts;
pub use self::responder::{Invitation, Responder};
pub use self::sends::Sends;
