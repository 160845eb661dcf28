use std::ptr;

use super::boundary::{call, read};
use super::common::{ullage_error_free, ullage_error_t};
use super::constants::*;
use crate::{ErrorCode, EventKind, SendStatus, TransactionState};

#[test]
fn the_numbers_are_those_of_the_rust_api() {
    // The match stops compiling when a variant has no constant.
    macro_rules! same {
        ($kind:ident: $($variant:ident = $constant:ident,)*) => {
            for variant in [$($kind::$variant),*] {
                assert_eq!(variant as i32, match variant { $($kind::$variant => $constant),* });
            }
        };
    }
    same! { TransactionState:
        Unknown = ULLAGE_TRANSACTION_UNKNOWN,
        Commit = ULLAGE_TRANSACTION_COMMIT,
        Rollback = ULLAGE_TRANSACTION_ROLLBACK,
    }
    same! { ErrorCode:
        InvalidArgument = ULLAGE_ERROR_INVALID_ARGUMENT,
        InvalidOption = ULLAGE_ERROR_INVALID_OPTION,
        InvalidGroup = ULLAGE_ERROR_INVALID_GROUP,
        InvalidTopic = ULLAGE_ERROR_INVALID_TOPIC,
        InvalidFilter = ULLAGE_ERROR_INVALID_FILTER,
        InvalidMessage = ULLAGE_ERROR_INVALID_MESSAGE,
        InvalidState = ULLAGE_ERROR_INVALID_STATE,
        Closed = ULLAGE_ERROR_CLOSED,
        Forked = ULLAGE_ERROR_FORKED,
        TimedOut = ULLAGE_ERROR_TIMED_OUT,
        NameServerUnreachable = ULLAGE_ERROR_NAME_SERVER_UNREACHABLE,
        BrokerUnreachable = ULLAGE_ERROR_BROKER_UNREACHABLE,
        TopicNotFound = ULLAGE_ERROR_TOPIC_NOT_FOUND,
        GroupNotFound = ULLAGE_ERROR_GROUP_NOT_FOUND,
        PermissionDenied = ULLAGE_ERROR_PERMISSION_DENIED,
        BrokerBusy = ULLAGE_ERROR_BROKER_BUSY,
        BrokerError = ULLAGE_ERROR_BROKER_ERROR,
        Protocol = ULLAGE_ERROR_PROTOCOL,
        CorruptMessage = ULLAGE_ERROR_CORRUPT_MESSAGE,
        OffsetOutOfRange = ULLAGE_ERROR_OFFSET_OUT_OF_RANGE,
        ConsumeTimeout = ULLAGE_ERROR_CONSUME_TIMEOUT,
        Unfenced = ULLAGE_ERROR_UNFENCED,
        DrainTimeout = ULLAGE_ERROR_DRAIN_TIMEOUT,
        GroupMisconfigured = ULLAGE_ERROR_GROUP_MISCONFIGURED,
        Stalled = ULLAGE_ERROR_STALLED,
        Io = ULLAGE_ERROR_IO,
        Internal = ULLAGE_ERROR_INTERNAL,
        BufferFull = ULLAGE_ERROR_BUFFER_FULL,
        Unsupported = ULLAGE_ERROR_UNSUPPORTED,
        Tls = ULLAGE_ERROR_TLS,
        HandlerFailed = ULLAGE_ERROR_HANDLER_FAILED,
        DeadLettered = ULLAGE_ERROR_DEAD_LETTERED,
        MessageHeld = ULLAGE_ERROR_MESSAGE_HELD,
        KeysMoved = ULLAGE_ERROR_KEYS_MOVED,
    }
    same! { EventKind:
        Assigned = ULLAGE_EVENT_ASSIGNED,
        Revoked = ULLAGE_EVENT_REVOKED,
        Lost = ULLAGE_EVENT_LOST,
        Throttled = ULLAGE_EVENT_THROTTLED,
        Error = ULLAGE_EVENT_ERROR,
        Log = ULLAGE_EVENT_LOG,
        Allocate = ULLAGE_EVENT_ALLOCATE,
    }
    same! { SendStatus:
        Ok = ULLAGE_SEND_OK,
        FlushDiskTimeout = ULLAGE_SEND_FLUSH_DISK_TIMEOUT,
        FlushSlaveTimeout = ULLAGE_SEND_FLUSH_SLAVE_TIMEOUT,
        SlaveNotAvailable = ULLAGE_SEND_SLAVE_NOT_AVAILABLE,
    }
}

#[test]
fn a_panic_ends_as_an_error_that_quotes_it() {
    let mut error: *mut ullage_error_t = ptr::null_mut();
    // SAFETY: `error` is a place for the error, which is freed once.
    unsafe {
        assert_eq!(call(&raw mut error, || panic!("planted")), ULLAGE_ERROR_INTERNAL);
        assert_eq!((*error).cause().message(), "a fault in the library: planted");
        ullage_error_free(error);
    }
    assert_eq!(read::<usize>(|| panic!("planted")), 0);
}
