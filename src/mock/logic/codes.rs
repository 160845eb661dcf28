//! The client's codes, and those that only a server needs.

pub mod request {
    pub use crate::wire::codes::request::*;

    pub const SEND_MESSAGE: i32 = 10;
    pub const CHECK_CLIENT_CONFIG: i32 = 46;
    pub const DELETE_KV_CONFIG: i32 = 102;
    pub const QUERY_TOPICS_BY_CONSUMER: i32 = 343;
    pub const GET_SUBSCRIPTIONGROUP_CONFIG: i32 = 352;
    pub const UPDATE_AND_GET_GROUP_FORBIDDEN: i32 = 353;
    pub const SET_MESSAGE_REQUEST_MODE: i32 = 401;

    pub fn is_send(code: i32) -> bool {
        matches!(code, SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE)
    }
}

pub mod response {
    pub use crate::wire::codes::response::*;

    pub const NO_MESSAGE: i32 = 208;
}

pub mod pull_flag {
    pub use crate::wire::codes::pull_flag::*;

    pub const COMMIT: i32 = 1;
}

pub mod permission {
    pub use crate::wire::codes::permission::*;

    pub const INHERIT: i32 = 1;
}
