package chaos;

import org.springframework.boot.context.properties.ConfigurationProperties;

/**
 * The settings of one process, which the suite passes as properties.
 *
 * @param name is "shop" or a group, and a group has a table with the same name
 * @param life identifies this start of this replica
 * @param rate is the number of orders per second
 */
@ConfigurationProperties("role")
record Role(String name, String life, long seed, double rate, boolean sqlSends, boolean mysql) {
    /** Only this topic has a loader. */
    static final String LOADED_TOPIC = "orders.paid";

    static final String STORED_TOPIC = "orders.booked";
    static final String SHIPPED_TOPIC = "orders.shipped";
}
