/**
 * A client for Apache RocketMQ. Start from {@link org.ullage.Consumer}, {@link org.ullage.Producer}
 * or {@link org.ullage.Admin}, and test against a {@link org.ullage.MockCluster}.
 *
 * <p>Failures are unchecked {@link org.ullage.UllageException}s. No argument may be null. Builders
 * are for one thread at a time, and everything else is for any number. Logs go to the logger
 * {@code org.ullage} of SLF4J, or without that, of the JDK.
 */
package org.ullage;
