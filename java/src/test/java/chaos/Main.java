package chaos;

import io.github.backstopmq.spring.autoconfigure.BackstopAutoConfiguration;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.Optional;
import org.slf4j.LoggerFactory;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.actuate.health.Health;
import org.springframework.boot.actuate.health.HealthIndicator;
import org.springframework.boot.actuate.health.Status;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.autoconfigure.amqp.RabbitAutoConfiguration;
import org.springframework.boot.autoconfigure.jackson.JacksonAutoConfiguration;
import org.springframework.boot.autoconfigure.jdbc.DataSourceAutoConfiguration;
import org.springframework.boot.autoconfigure.jdbc.DataSourceTransactionManagerAutoConfiguration;
import org.springframework.boot.autoconfigure.jdbc.JdbcTemplateAutoConfiguration;
import org.springframework.boot.autoconfigure.web.servlet.ServletWebServerFactoryAutoConfiguration;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.web.servlet.ServletRegistrationBean;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;

/**
 * One process of the fault suite in internal/testkit/chaos: the shop or a group. It uses only the starter's public API,
 * and runs until it is killed.
 */
@ImportAutoConfiguration({
    BackstopAutoConfiguration.class,
    DataSourceAutoConfiguration.class,
    DataSourceTransactionManagerAutoConfiguration.class,
    JacksonAutoConfiguration.class,
    JdbcTemplateAutoConfiguration.class,
    RabbitAutoConfiguration.class,
    ServletWebServerFactoryAutoConfiguration.class
})
@EnableConfigurationProperties(Role.class)
@Import({Shop.class, Sales.class, Group.class, Group.WithInbox.class, Group.WithoutInbox.class})
public final class Main {
    public static void main(String[] args) {
        var context = SpringApplication.run(Main.class, args);
        context.getBeanProvider(Sales.class).ifAvailable(Sales::open);
        String port = context.getEnvironment().getProperty("local.server.port");
        LoggerFactory.getLogger(Main.class).info("listening address=127.0.0.1:{}", port);
    }

    /** Serves GET /readyz and POST /close. */
    @Bean
    ServletRegistrationBean<HttpServlet> control(HealthIndicator backstop, Optional<Sales> sales) {
        return new ServletRegistrationBean<>(new HttpServlet() {
            @Override
            protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
                Health health = backstop.health();
                response.setStatus(health.getStatus().equals(Status.UP) ? 200 : 503);
                response.getWriter().print(health);
            }

            @Override
            protected void doPost(HttpServletRequest request, HttpServletResponse response) {
                sales.orElseThrow().finish();
            }
        });
    }
}
