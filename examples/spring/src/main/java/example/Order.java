package example;

/** The body of a message. */
record Order(String id, int cents) {}
