package config_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/backstopmq/backstop/internal/cli/config"
)

// follow loads a file and follows it while edit runs. It returns the start of each version's description.
func (tr tree) follow(path string, accept func(version string) bool, edit func()) (seen []string) {
	file := &config.File{Path: path, Options: env{}.options()}
	if _, err := file.Load(); err != nil {
		tr.t.Fatal(err)
	}
	ctx, stop := context.WithCancel(tr.t.Context())
	var following sync.WaitGroup
	following.Go(func() {
		file.Follow(ctx, func(cfg *config.Config, err error) bool {
			version, _, _ := strings.Cut(tr.describe(cfg, err), ";")
			seen = append(seen, version)
			return accept(version)
		})
	})
	time.Sleep(time.Minute + 250*time.Millisecond)
	edit()
	stop()
	following.Wait()
	return seen
}

func acceptAll(string) bool { return true }

func TestAChangeOfAnyFollowedFileCountsOnceItHasStoppedChanging(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const main = "include: teams/*.yaml"
		tr := newTree(t, files{"backstop.yaml": main, "teams/a.yaml": "topics: {a: {}}"})
		write := func(name, text string, stays time.Duration) {
			tr.write(name, text)
			time.Sleep(stays)
		}
		remove := func(name string) {
			equal(t, os.Remove(tr.path(name)), nil)
			time.Sleep(5 * time.Second)
		}
		seen := tr.follow(tr.path("backstop.yaml"), acceptAll, func() {
			write("teams/b.yaml", "topics:\n  b:", 400*time.Millisecond) // half written
			write("teams/b.yaml", "topics:\n  b:\n  c:", 5*time.Second)
			write("teams/b.yaml", "upstreams: {u: {url: 'http://127.0.0.1:1', token_file: token}}", 5*time.Second)
			write("teams/token", "first", 5*time.Second)
			write("teams/token", "second", 5*time.Second)
			remove("teams/b.yaml")
			remove("backstop.yaml")
			write("backstop.yaml", main, 5*time.Second)
		})
		equal(t, seen, []string{
			"a b c", "teams/b.yaml:1: upstreams.u.token_file: cannot read the file: no such file or directory",
			"a u=first", "a u=second", "a", `there is no file "backstop.yaml"`, "a",
		})
	})
}

func TestAVersionThatCouldNotBeAppliedIsOfferedUntilItIsReplaced(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tr := newTree(t, files{"backstop.yaml": "topics: {a: {}}"})
		seen := tr.follow(tr.path("backstop.yaml"), func(version string) bool { return version == "a" }, func() {
			tr.write("backstop.yaml", "topics: {b: {}}")
			time.Sleep(2 * time.Second)
			tr.write("backstop.yaml", "topics: {a: {}}")
			time.Sleep(5 * time.Second)
		})
		equal(t, seen, []string{"b", "b", "b", "a"})
	})
}

func TestAPipeIsReadOnlyOnce(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	equal(t, err, nil)
	defer r.Close()
	fmt.Fprint(w, "topics: {a: {}}")
	equal(t, w.Close(), nil)
	synctest.Test(t, func(t *testing.T) {
		equal(t, newTree(t, nil).follow(fmt.Sprint("/dev/fd/", r.Fd()), acceptAll, func() {}), nil)
	})
}

func TestChangesThatNeedARestartAreNamed(t *testing.T) {
	t.Parallel()
	first := tokens.mustParse(t, fullFile(t))
	equal(t, first.NeedRestart(tokens.mustParse(t, "\n"+strings.Replace(fullFile(t), ":8081", ":8082", 1))), nil)
	changed := strings.NewReplacer("grace: 5s", "grace: 6s\nbreaker: off", "*/5", "*/6", "shop-backstop", "other").Replace(fullFile(t))
	equal(t, first.NeedRestart(tokens.mustParse(t, changed)), []string{"breaker", "grace", "scheduler", "xxl_job"})
}
