//go:build slow && java

package spring_test

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/backstopmq/backstop/backstoptest"
)

// build installs the starter and builds the example, as the README does, and returns the path of the example's jar.
// Maven gets copies, so that it writes nothing into the checkout.
func build(t *testing.T) string {
	maven(t, "../../java", "install")
	return filepath.Join(maven(t, ".", "package"), "target", "backstop-spring-0.jar")
}

// maven runs a phase on a copy of a project, and returns the copy's directory.
func maven(t *testing.T, project, phase string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "src", "main"), os.DirFS(filepath.Join(project, "src", "main"))))
	pom, err := os.ReadFile(filepath.Join(project, "pom.xml"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "pom.xml"), pom, 0o600))
	mvn := exec.CommandContext(t.Context(), "mvn", "-B", "-q", "-Dmaven.test.skip", phase)
	mvn.Dir, mvn.Env = dir, append(os.Environ(), "MAVEN_OPTS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
	if out, err := mvn.CombinedOutput(); err != nil {
		t.Fatalf("mvn %s failed on a copy of %s: %v\n%s", phase, project, err, out)
	}
	return dir
}

// start runs the example until the test ends, and returns its URL once it has started.
func start(t *testing.T, sys *backstoptest.System, jar string, properties ...string) *url.URL {
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer output.Close()
	args := append([]string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-jar", jar, "--server.port=0"}, properties...)
	java := exec.CommandContext(t.Context(), "java", args...)
	java.Stdout, java.Stderr = output, output
	java.Env = append(os.Environ(),
		"BACKSTOP_AMQP_URL="+sys.BrokerURL, "SHOP_RESEND_TOKEN="+sys.Token, "SHOP_JDBC_URL="+jdbcURL(t, sys.DatabaseURL))
	must(t, java.Start())
	t.Cleanup(func() {
		_ = java.Wait() // the end of the test has killed it
		if printed, _ := os.ReadFile(output.Name()); t.Failed() || testing.Verbose() {
			t.Logf("the example printed:\n%s", printed)
		}
	})

	started := regexp.MustCompile(`(?s)started on port (\d+).*Started Application`)
	address := &url.URL{Scheme: "http"}
	sys.WaitFor("the example to start", func() error {
		printed, err := os.ReadFile(output.Name())
		match := started.FindSubmatch(printed)
		if match == nil {
			return cmp.Or(err, errors.New("it has not"))
		}
		address.Host = "127.0.0.1:" + string(match[1])
		return nil
	})
	return address
}

func jdbcURL(t *testing.T, databaseURL string) string {
	u, err := url.Parse(databaseURL)
	must(t, err)
	password, _ := u.User.Password()
	query := url.Values{"user": {u.User.Username()}, "password": {password}, "currentSchema": {u.Query().Get("search_path")}}
	return "jdbc:postgresql://" + u.Host + u.Path + "?" + query.Encode()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
