package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstopmq/backstop/internal/cli/config"
)

// tree is a directory with a backstop.yaml. Its name has characters that a pattern would treat as wildcards.
type tree struct {
	t   testing.TB
	dir string
}

type files = map[string]string

func newTree(t testing.TB, content files) tree {
	tr := tree{t, filepath.Join(t.TempDir(), "[prod]*")}
	for name, text := range content {
		tr.write(name, text)
	}
	return tr
}

func (tr tree) path(name string) string { return filepath.Join(tr.dir, name) }

func (tr tree) write(name, text string) {
	tr.t.Helper()
	if err := os.MkdirAll(filepath.Dir(tr.path(name)), 0o700); err != nil {
		tr.t.Fatal(err)
	}
	if err := os.WriteFile(tr.path(name), []byte(text), 0o600); err != nil {
		tr.t.Fatal(err)
	}
}

// describe returns the error, or else the topics, the upstreams with their tokens, and the warnings.
func (tr tree) describe(cfg *config.Config, err error) string {
	if err != nil {
		return strings.ReplaceAll(err.Error(), tr.dir+"/", "")
	}
	var parts []string
	for _, t := range cfg.Spec.Topics {
		parts = append(parts, t.Name)
	}
	for _, u := range cfg.Spec.Upstreams {
		parts = append(parts, u.Name+"="+u.Token)
	}
	for _, c := range cfg.Conflicts {
		parts = append(parts, strings.ReplaceAll(c.Detail, tr.dir+"/", ""))
	}
	return strings.Join(parts, " ")
}

func (tr tree) load(opts config.Options) string {
	return tr.describe(config.Load(tr.path("backstop.yaml"), opts))
}

func TestIncludeReadsEachMatchingFileOnce(t *testing.T) {
	t.Parallel()
	tr := newTree(t, files{
		"teams/b.yaml":          "\ufeffx-usual: &usual {upstream: shop}\r\ntopics: {b.one: *usual}\r\n",
		"teams/a.yaml":          "upstreams: {shop: {url: 'http://127.0.0.1:1'}}\ntopics: {a.one: {}}",
		"teams/.#a.yaml":        "an editor's lock",
		"teams/a.yaml~":         "an editor's backup",
		"teams/..data/own.yaml": "topics: {c.one: {}}",
		"teams/c/own.yaml":      "topics: {c.one: {}}",
		"teams/dir.yaml/notes":  "",
	})
	for include, want := range map[string]string{
		"teams/*.yaml":                     "a.one b.one shop=",
		"[./teams/b.yaml, 'teams/?.yaml']": "b.one a.one shop=",
		"teams/*/own.yaml":                 "c.one",
		"${TEAMS}/a.yaml":                  "a.one shop=",
		"'*.yaml'\ntopics: {main.one: {}}": "main.one",
		"teams/*.yml":                      `backstop.yaml:1: include: "teams/*.yml" matches no file`,
	} {
		tr.write("backstop.yaml", "include: "+include)
		equal(t, tr.load(env{"TEAMS": "teams"}.options()), want)
	}

	other := filepath.Join(t.TempDir(), "other.yaml")
	equal(t, os.WriteFile(other, []byte("topics: {far.one: {}}"), 0o600), nil)
	tr.write("backstop.yaml", "include: "+other)
	equal(t, tr.load(env{}.options()), "far.one")
}

func TestAnErrorNamesTheFileAndLineThatHasIt(t *testing.T) {
	t.Parallel()
	const main, shop = "include: teams/*.yaml\n", "upstreams: {shop: {url: 'http://127.0.0.1:1'}}\n"
	for _, c := range []struct {
		files files
		want  []string
	}{
		{files{"backstop.yaml": main + "grace: 3", "teams/a.yaml": "topics:\n  a.one:\n    check_after: 30", "teams/b.yaml": "\ntopics: {b.one: {upstream: shop}}"},
			[]string{`backstop.yaml:2: grace: "3" has no unit`, `teams/a.yaml:3: topics."a.one".check_after: "30" has no unit`,
				`teams/b.yaml:2: topics."b.one".upstream: there is no upstream "shop"`}},
		{files{"backstop.yaml": main + shop, "teams/a.yaml": "topics: {a.one: {}}", "teams/b.yaml": shop + "topics: {a.one: {}}"},
			[]string{"teams/b.yaml:1: upstreams.shop: is already defined at backstop.yaml:2", `teams/b.yaml:2: topics."a.one": is already defined at teams/a.yaml:1`}},
		{files{"backstop.yaml": main, "teams/a.yaml": "horizon: 1d\ninclude: more.yaml\ntopcs:"},
			[]string{"teams/a.yaml:1: horizon: an included file can have only upstreams and topics; move this key to backstop.yaml",
				"teams/a.yaml:2: include: an included file can have only", `teams/a.yaml:3: unknown key "topcs"; did you mean "topics"?`}},
		{files{"backstop.yaml": main, "teams/a.yaml": shop + "topics:\n\ta.one:", "teams/b.yaml": "topics: {b.one: {upstream: shop}}"},
			[]string{"teams/a.yaml:3: this line is indented with a tab"}},
		{files{"backstop.yaml": main, "teams/a.yaml": "# nothing"}, []string{"teams/a.yaml:1: the file is empty"}},
		{files{"backstop.yaml": main + leastTasks, "teams/a.yaml": shop + "topics: {tasks.commands: {upstream: shop}}"},
			[]string{`teams/a.yaml:2: topics."tasks.commands".upstream: the task gateway is this topic's upstream`}},
		{files{"backstop.yaml": main}, []string{`backstop.yaml:1: include: "teams/*.yaml" cannot be included: open teams: no such file`}},
		{files{"backstop.yaml": "include:\n- a.yaml\n- teams\n- teams/**/a.yaml\n- teams\\a.yaml\n- teams/[a.yaml\n- teams/*.{yml,yaml}", "teams/a.yaml": ""},
			[]string{`backstop.yaml:2: include: "a.yaml" cannot be included: stat a.yaml: no such file`, `backstop.yaml:3: include: "teams" cannot be included: teams is not a file`,
				`backstop.yaml:4: include: "teams/**/a.yaml" is not a valid pattern`, `backstop.yaml:5: include: "teams\\a.yaml" is not a valid`,
				`backstop.yaml:6: include: "teams/[a.yaml" is not a valid`, `backstop.yaml:7: include: "teams/*.{yml,yaml}" is not a valid`}},
		{files{"backstop.yaml": "include:\n- *.yaml"}, []string{"backstop.yaml:2: not valid YAML: a value that starts with * is an alias"}},
		{files{"backstop.yaml": main, "teams/a.yaml": "topics:\n" + strings.Repeat("#", 3<<20), "teams/b.yaml": strings.Repeat("#", 2<<20)},
			[]string{`backstop.yaml:1: include: "teams/*.yaml" brings the files to more than 4 MiB together, with teams/b.yaml`}},
	} {
		got := strings.Split(newTree(t, c.files).load(config.Options{Getenv: env{}.options().Getenv, SkipTokens: true}), "\n")
		for i := range min(len(got), len(c.want)) {
			got[i] = got[i][:min(len(got[i]), len(c.want[i]))]
		}
		equal(t, got, c.want)
	}
}

func TestATokenFileIsReadOnlyIfNeededAndNeverShown(t *testing.T) {
	t.Parallel()
	const problem = "teams/a.yaml:1: upstreams.shop.token_file: "
	tr := newTree(t, files{
		"backstop.yaml": "include: teams/*.yaml", "teams/good": "\ufeffs3cret\r\n", "teams/empty": "\n",
		"teams/lines": "TOKEN=s3cret\nOTHER=1", "teams/long": strings.Repeat("s3cret", 1000),
	})
	for settings, want := range map[string]string{
		"token_file: good":               "shop=s3cret",
		"token_file: s3cret":             problem + "cannot read the file: no such file or directory",
		"token_file: empty":              problem + "the file is empty",
		"token_file: lines":              problem + "the file must hold only the token, up to 4096 ASCII characters without spaces",
		"token_file: long":               problem + "the file must hold only the token, up to 4096 ASCII characters without spaces",
		"token_file: good, token_env: A": problem + "token_env is set too",
	} {
		tr.write("teams/a.yaml", "upstreams: {shop: {url: 'https://shop.example', "+settings+"}}")
		got, remedy, _ := strings.Cut(tr.load(env{"A": "a"}.options()), ";")
		equal(t, got, want)
		equal(t, strings.Contains(remedy, "s3cret"), false)
	}

	tr.write("teams/a.yaml", "upstreams: {shop: {url: 'https://shop.example', token_file: good}, crm: {url: 'https://crm.example', token_file: none}}")
	opts := env{}.options()
	opts.SkipTokens, opts.UpstreamTokens = true, []string{"shop"}
	equal(t, tr.load(opts), "shop=s3cret crm=")
}

func FuzzAnIncludedFileIsValidOrRefusedByName(f *testing.F) {
	f.Add("topics: {a.one: {upstream: shop, groups: [a]}}")
	f.Add("upstreams: {shop: {url: x}}\ngrace: 1s")
	f.Add("- <<: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		tr := newTree(t, files{"backstop.yaml": "include: a.yaml\nupstreams: {shop: {url: 'http://127.0.0.1:1'}}", "a.yaml": text})
		cfg, err := config.Load(tr.path("backstop.yaml"), config.Options{Getenv: env{}.options().Getenv, SkipTokens: true})
		if err == nil {
			return
		}
		for problem := range strings.Lines(tr.describe(cfg, err)) {
			if !strings.HasPrefix(problem, "a.yaml:") {
				t.Fatalf("%q does not name the included file", problem)
			}
		}
	})
}
