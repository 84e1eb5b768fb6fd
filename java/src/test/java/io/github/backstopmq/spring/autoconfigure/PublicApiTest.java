package io.github.backstopmq.spring.autoconfigure;

import static org.assertj.core.api.Assertions.assertThat;

import io.github.backstopmq.spring.Backstop;
import java.lang.reflect.Executable;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Compares the public types and the properties with their list in the compatibility test. */
class PublicApiTest {
    private static final String PACKAGE = Backstop.class.getPackageName();
    private static final Path CLASSES = Path.of("target/classes");

    @Test
    void everyPromiseIsKeptAndListed() throws Exception {
        var now = new TreeSet<String>();
        try (var files = Files.list(CLASSES.resolve(PACKAGE.replace('.', '/')))) {
            for (String name : files.map(file -> file.getFileName().toString()).toList()) {
                if (name.matches("\\w+\\.class")) {
                    describe(Class.forName(PACKAGE + "." + name.replace(".class", "")), now);
                }
            }
        }
        now.add("auto-configuration " + BackstopAutoConfiguration.class.getName());
        byte[] metadata = Files.readAllBytes(CLASSES.resolve("META-INF/spring-configuration-metadata.json"));
        for (Object each : (List<?>) ((Map<?, ?>) Golden.JSON.read(metadata, Map.class)).get("properties")) {
            Map<?, ?> property = (Map<?, ?>) each;
            assertThat(property.get("description"))
                    .as("the description of %s", property.get("name"))
                    .isNotNull();
            now.add("property " + property.get("name"));
        }

        Path file = Golden.FOLDER.resolve("java.txt");
        List<String> promised = Files.readAllLines(file);
        assertThat(now).as("a promise is broken; read docs/compatibility.md").containsAll(promised);
        if (Boolean.getBoolean("update")) {
            Files.write(file, now);
        } else {
            assertThat(now)
                    .as("to promise an addition, run \"mvn test -Dupdate\" in java/")
                    .isSubsetOf(promised);
        }
    }

    private static void describe(Class<?> type, Set<String> lines) {
        lines.add(type.toGenericString()
                + (type.getSuperclass() == null
                        ? ""
                        : " extends " + type.getSuperclass().getName()));
        Stream.<Executable>concat(Stream.of(type.getDeclaredConstructors()), Stream.of(type.getDeclaredMethods()))
                .filter(member ->
                        Modifier.isPublic(member.getModifiers()) || Modifier.isProtected(member.getModifiers()))
                .forEach(member -> lines.add(
                        member.toGenericString().replace(PACKAGE + ".", "").replace("java.lang.", "")
                                + (member instanceof Method m && m.getDefaultValue() != null
                                        ? " default " + m.getDefaultValue()
                                        : "")));
    }
}
