package org.ullage;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/**
 * A packed table of the C ABI, followed by its number of rows. It lies in the Java heap, so nothing
 * that is read from it depends on a native object.
 */
final class Table {
    private final byte[] bytes;
    private final ByteBuffer numbers;

    Table(byte[] bytes) {
        this.bytes = bytes;
        numbers = ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder());
    }

    int rows() {
        return intAt(bytes.length - Integer.BYTES);
    }

    int intAt(int at) {
        return numbers.getInt(at);
    }

    long longAt(int at) {
        return numbers.getLong(at);
    }

    int sizeOf(int span) {
        return intAt(span + Integer.BYTES);
    }

    String textOf(int span) {
        return new String(bytes, intAt(span), sizeOf(span), UTF_8);
    }

    byte[] copyOf(int span) {
        return Arrays.copyOfRange(bytes, intAt(span), intAt(span) + sizeOf(span));
    }

    ByteBuffer viewOf(int span) {
        return ByteBuffer.wrap(bytes, intAt(span), sizeOf(span)).slice().asReadOnlyBuffer();
    }
}
