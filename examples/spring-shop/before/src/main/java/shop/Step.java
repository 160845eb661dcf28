package shop;

/** A parcel's steps must be recorded in their order. */
public record Step(String parcel, int number) {}
