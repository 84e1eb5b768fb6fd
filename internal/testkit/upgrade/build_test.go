//go:build slow

package upgrade

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	firstRelease = "fa0e4a0"
	moduleRoot   = "../../.."
)

// release is the programs that were built from one tree.
type release struct{ name, backstop, shop string }

// buildReleases builds the first release, from the repository's history, and today's code.
func buildReleases(t *testing.T) (old, today release) {
	t.Helper()
	tree, archive := t.TempDir(), filepath.Join(t.TempDir(), "source.tar")
	git := exec.CommandContext(t.Context(), "git", "-C", moduleRoot, "archive", "-o", archive, firstRelease)
	if out, err := git.CombinedOutput(); err != nil {
		t.Fatalf(`cannot read commit %s; run this test in a Git clone, and run "git fetch --unshallow" if the clone is shallow: %v: %s`,
			firstRelease, err, out)
	}
	run(t, "tar", "-xf", archive, "-C", tree)
	return build(t, "old", tree), build(t, "new", moduleRoot)
}

func build(t *testing.T, name, tree string) release {
	t.Helper()
	bin := t.TempDir()
	r := release{name: name, backstop: filepath.Join(bin, "backstop"), shop: filepath.Join(bin, "shop")}
	dir, err := filepath.Abs("shop")
	check(t, err)
	// The shop's files are outside the old tree, so the compiler refuses an import of its internal packages.
	shopFiles, err := filepath.Glob(filepath.Join(dir, "*.go"))
	check(t, err)
	// With -trimpath, the build cache does not depend on the tree's temporary folder.
	goBuild := []string{"go", "-C", tree, "build", "-trimpath", "-buildvcs=false", "-o"}
	run(t, append(goBuild, r.backstop, "./cmd/backstop")...)
	run(t, append(append(goBuild, r.shop), shopFiles...)...)
	return r
}

// run runs a command that must succeed, and returns its standard output.
func run(t *testing.T, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, out)
	}
	return string(out)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
