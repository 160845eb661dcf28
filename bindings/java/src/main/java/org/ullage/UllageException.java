package org.ullage;

/** A failure, with its cause in words. */
public final class UllageException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** The kind. */
    private final ErrorCode code;
    /** See {@link #isRetriable}. */
    private final boolean retriable;
    /** See {@link #possiblyStored}. */
    private final boolean possiblyStored;

    UllageException(ErrorCode code, String message, boolean retriable, boolean possiblyStored) {
        super(message);
        this.code = code;
        this.retriable = retriable;
        this.possiblyStored = possiblyStored;
    }

    UllageException(ErrorCode code, String message) {
        this(code, message, false, false);
    }

    static UllageException invalid(String why) {
        return new UllageException(ErrorCode.INVALID_ARGUMENT, why);
    }

    /** C takes counts without a sign, and would read a negative one as huge. */
    static void checkNotNegative(long number, String name) {
        if (number < 0) {
            throw invalid(name + " is " + number + "; it cannot be negative");
        }
    }

    /** The kind of failure. */
    public ErrorCode code() {
        return code;
    }

    /** Whether the same call may succeed later without a change on the caller's side. */
    public boolean isRetriable() {
        return retriable;
    }

    /** Whether a broker may have stored the message although the send failed. */
    public boolean possiblyStored() {
        return possiblyStored;
    }
}
