package lucky

import (
	"embed"
	"html/template"
	"mime"
	"path"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

//go:embed pages
var pages embed.FS

var refusalPage = template.Must(template.ParseFS(pages, "pages/refusal.html"))

// page serves an embedded file. These files contain no event data.
func page(name string) step {
	return func(c *call) error {
		file, err := pages.ReadFile("pages/" + name)
		if err != nil || name == refusalPage.Name() {
			return errNoRoute
		}
		return c.write(mime.TypeByExtension(path.Ext(name)), file)
	}
}

// refuseWithPage answers a person who has opened a wrong link. The page has both languages.
func (c *call) refuseWithPage(refusal *input.RefusalError) {
	c.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	c.w.WriteHeader(refusal.Status)
	_ = refusalPage.Execute(c.w, refusal) // fails only if the client disconnected
}
