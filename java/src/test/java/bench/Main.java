package bench;

import io.github.backstopmq.spring.autoconfigure.BackstopAutoConfiguration;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.ToDoubleFunction;
import java.util.stream.IntStream;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.autoconfigure.amqp.RabbitAutoConfiguration;
import org.springframework.boot.autoconfigure.jackson.JacksonAutoConfiguration;
import org.springframework.boot.autoconfigure.jdbc.DataSourceAutoConfiguration;
import org.springframework.boot.autoconfigure.jdbc.DataSourceTransactionManagerAutoConfiguration;
import org.springframework.boot.autoconfigure.jdbc.JdbcTemplateAutoConfiguration;
import org.springframework.boot.autoconfigure.transaction.TransactionAutoConfiguration;
import org.springframework.boot.autoconfigure.web.servlet.DispatcherServletAutoConfiguration;
import org.springframework.boot.autoconfigure.web.servlet.ServletWebServerFactoryAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.annotation.Import;

/**
 * Compares a guarded send with a bare publish. Run it with "make bench CLIENT=java"; docs/performance.md describes it.
 * The arguments are the path of the backstop program, and the business database: postgres or mysql.
 */
@ImportAutoConfiguration({
    BackstopAutoConfiguration.class,
    DataSourceAutoConfiguration.class,
    DataSourceTransactionManagerAutoConfiguration.class,
    DispatcherServletAutoConfiguration.class,
    JacksonAutoConfiguration.class,
    JdbcTemplateAutoConfiguration.class,
    RabbitAutoConfiguration.class,
    ServletWebServerFactoryAutoConfiguration.class,
    TransactionAutoConfiguration.class
})
@Import({Bare.class, Guarded.class, Load.class, SimpleMeterRegistry.class})
public final class Main {
    /** The senders in each round of the warm-up. With many busy threads, the JIT compiler gets almost no CPU time. */
    private static final int[] WARM_UP = {8, 8, 2, 2, 8, 2, 8, Load.SENDERS, 2, Load.SENDERS};

    private static final int ROUNDS = 7;
    private static final Duration ROUND = Duration.ofSeconds(6);
    private static final double TARGET = 0.6;

    public static void main(String[] args) throws Exception {
        if (args.length != 2 || !List.of("postgres", "mysql").contains(args[1])) {
            throw new IllegalArgumentException("give the backstop program, and then postgres or mysql");
        }
        try (var rig = new Rig(args[0], args[1]);
                var context = new SpringApplicationBuilder(Main.class)
                        .properties(rig.properties())
                        .initializers(c -> c.getBeanFactory().registerSingleton("rig", rig))
                        .run()) {
            rig.serve(context.getEnvironment().getProperty("local.server.port"));
            Load load = context.getBean(Load.class);
            Guarded guarded = context.getBean(Guarded.class);
            guarded.awaitReady();
            var bareRounds = new ArrayList<Load.Result>();
            var guardedRounds = new ArrayList<Load.Result>();
            for (int round = -WARM_UP.length; round < ROUNDS; round++) {
                int senders = round < 0 ? WARM_UP[WARM_UP.length + round] : Load.SENDERS;
                Load.Result b = load.run(context.getBean(Bare.class), senders, ROUND);
                Load.Result g = load.run(guarded, senders, ROUND);
                System.out.printf(
                        "%s, %d senders: bare %.0f, guarded %.0f messages per second%n",
                        round < 0 ? "warm-up" : "round " + (round + 1), senders, b.rate(), g.rate());
                if (round >= 0) {
                    bareRounds.add(b);
                    guardedRounds.add(g);
                }
                guarded.requireAllGuarded();
            }
            report(args[1], bareRounds, guardedRounds);
        }
    }

    private static void report(String database, List<Load.Result> bare, List<Load.Result> guarded) {
        System.out.printf(
                "%n| `%s` | messages per second | slowest to fastest round | share of bare | CPU microseconds in the JVM |%n"
                        + "| --- | ---: | ---: | ---: | ---: |%n",
                database);
        // The machine's speed changes between rounds, so each round is compared with the bare round just before it.
        double share = IntStream.range(0, ROUNDS)
                .mapToDouble(i -> guarded.get(i).rate() / bare.get(i).rate())
                .sorted()
                .toArray()[ROUNDS / 2];
        row("bare", bare, 1);
        row("**guarded**", guarded, share);
        System.out.printf("%nThe target of %.1f is %s.%n%n", TARGET, share >= TARGET ? "met" : "missed");
    }

    private static void row(String name, List<Load.Result> rounds, double share) {
        double[] rates = sorted(rounds, Load.Result::rate);
        double cpu = sorted(rounds, Load.Result::cpuMicros)[ROUNDS / 2];
        System.out.printf(
                "| %s | %,.0f | %,.0f to %,.0f | %.2f | %.0f |%n",
                name, rates[ROUNDS / 2], rates[0], rates[ROUNDS - 1], share, cpu);
    }

    private static double[] sorted(List<Load.Result> rounds, ToDoubleFunction<Load.Result> figure) {
        return rounds.stream().mapToDouble(figure).sorted().toArray();
    }
}
