package config_test

import (
	"os"
	"regexp"
	"testing"
)

// findIn returns the first group of pattern in a file of the repository.
func findIn(t *testing.T, file, pattern string) string {
	t.Helper()
	text, err := os.ReadFile("../../../" + file)
	equal(t, err, nil)
	found := regexp.MustCompile(pattern).FindSubmatch(text)
	if found == nil {
		t.Fatalf("nothing in %s matches %s", file, pattern)
	}
	return string(found[1])
}

func TestComposeRunsTheRabbitMQThatIsTested(t *testing.T) {
	t.Parallel()
	tested := findIn(t, "scripts/setup", `from_conda_forge \S+ rabbitmq-server (\d+\.\d+\.\d+)`)
	equal(t, findIn(t, "docker/compose.yaml", `image: rabbitmq:(\S+)`), tested+"-management")
}

func TestKubernetesAndComposeAllowTheSameTimeToStop(t *testing.T) {
	t.Parallel()
	seconds := findIn(t, "docker/kubernetes.yaml", `terminationGracePeriodSeconds: (\d+)`)
	equal(t, findIn(t, "docker/compose.yaml", `stop_grace_period: (\S+)`), seconds+"s")
}
