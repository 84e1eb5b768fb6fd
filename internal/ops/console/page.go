package console

import (
	"bytes"
	"html/template"
	"net/http"
	"net/url"

	"github.com/backstopmq/backstop/internal/ops/access"
	"github.com/backstopmq/backstop/internal/ops/api"
)

// view is a page's template and its place in the navigation.
type view struct {
	template *template.Template
	// Section is the path of the link to highlight in the navigation.
	Title, Section string
	// isFixed is set for a page that must not change while the user reads it.
	isFixed bool
}

func newView(name, title, section string) view {
	t := template.Must(template.New("layout.html").Funcs(formats).
		ParseFS(files, "pages/layout.html", "pages/parts.html", "pages/"+name+".html"))
	return view{template: t, Title: title, Section: section}
}

func (v view) fixed() view {
	v.isFixed = true
	return v
}

// page is the input of a template. If Error is set, only the template's heading reads Data.
type page[Data any] struct {
	view
	Data  Data
	Error string

	// render sets the other fields.
	Caller access.Caller
	Query  url.Values
	// Back is the page that the user came from.
	Back string
	// Posted is set for the answer to a form. Failed is set for a server error (status 500 or above).
	Posted, Failed bool
}

// CanWrite reports whether to show the controls that change something.
func (p page[Data]) CanWrite() bool { return p.Caller.Level >= access.Write }

// CanRead reports whether to show the navigation and the search field.
func (p page[Data]) CanRead() bool { return p.Caller.Level >= access.Read }

// Live reports whether the script refreshes the page every few seconds.
func (p page[Data]) Live() bool { return !p.Posted && p.CanRead() && (p.Failed || !p.isFixed) }

func render[Data any](w http.ResponseWriter, r *http.Request, status int, p page[Data]) {
	p.Caller, p.Query, p.Back = access.CallerOf(r.Context()), r.URL.Query(), referrer(r)
	p.Posted, p.Failed = r.Method == http.MethodPost, status >= http.StatusInternalServerError
	var html bytes.Buffer
	if err := p.template.Execute(&html, p); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // fails only if the browser has disconnected
}

// referrer returns the path and the query of the console's page that made the request, or else "/".
func referrer(r *http.Request) string {
	from, err := url.Parse(r.Referer())
	if err != nil || from.Host != r.Host {
		return "/"
	}
	return ownPathOrRoot(from.RequestURI())
}

// show returns a handler that renders v with the data that load returns.
func show[Data any](c *console, v view, load func(*http.Request) (Data, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, err := load(r)
		status, why := http.StatusOK, ""
		if err != nil {
			status, why = api.Explain(c.Admin, err)
		}
		render(w, r, status, page[Data]{view: v, Data: data, Error: why})
	})
}

func (c *console) fail(w http.ResponseWriter, r *http.Request, status int, why string) {
	v := c.message
	v.Title = http.StatusText(status)
	render(w, r, status, page[struct{}]{view: v, Error: why})
}
