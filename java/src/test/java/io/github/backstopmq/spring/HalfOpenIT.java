package io.github.backstopmq.spring;

import static org.assertj.core.api.Assertions.assertThat;

import com.rabbitmq.client.Channel;
import java.util.List;
import org.junit.jupiter.api.Test;

class HalfOpenIT {
    @Test
    void sendGetsThroughAfterItsWriteHasBlockedOnASilentlyBrokenConnection() throws Exception {
        sendOnAFrozenConnection("3s", "60s");
    }

    @Test
    void sendGetsThroughIfOnlyTheMissingConfirmShowsThatTheConnectionIsBroken() throws Exception {
        sendOnAFrozenConnection("600s", "120s");
    }

    private static void sendOnAFrozenConnection(String heartbeat, String timeout) throws Exception {
        try (var site = new Site(Site.Db.POSTGRESQL).serve("paid: ");
                Channel channel = site.channel()) {
            Backstop backstop = site.start(
                            List.of(),
                            "spring.main.web-application-type=none",
                            "spring.rabbitmq.requested-heartbeat=" + heartbeat,
                            "backstop.send-timeout=" + timeout)
                    .getBean(Backstop.class);
            backstop.send(site.topic("paid"), "small", 1);
            site.brokerLink.freeze();
            backstop.send(site.topic("paid"), "larger than the socket's buffers", new byte[8 << 20]);
            assertThat(channel.messageCount(site.queue("paid"))).isGreaterThanOrEqualTo(2);
        }
    }
}
