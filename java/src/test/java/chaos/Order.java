package chaos;

/** The body of a message. Its trouble is the way in which it makes the listeners fail, or "". */
record Order(String id, String trouble) {
    /** Half of all tries fail. */
    static final String FLAKY = "flaky";
    /** The listener throws an Error until the order is resent. */
    static final String PANICS = "panics";

    static final String FAILS_ONCE = "fails once";
    static final String FAILS_TWICE = "fails twice";
    static final String POSTPONES = "postpones";
}
