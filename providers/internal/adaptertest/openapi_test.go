package adaptertest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi2"
	"github.com/getkin/kin-openapi/openapi2conv"
	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers/httpfault"
)

// drift is every known way in which the services differ from the saved OpenAPI files. Each pattern is
// matched against "METHOD path status". Besides these, E2B's v2 create and connect are newer than its
// file, and are checked as the unversioned operations.
var drift = map[string]string{
	`^POST /(process\.Process|filesystem\.Filesystem)/`:    "envd's RPCs are described in protobuf",
	`^POST /sandboxes (404|429)$|/connect 429$`:            "E2B's file omits statuses that its handlers send",
	`^(GET|POST) /files 502$`:                              "the answer is the proxy's, not envd's",
	`^GET /note `:                                          "the conformance suite's own server is behind a port",
	`^POST /files 200$`:                                    "envd labels its JSON reply text/plain",
	`^\w+ /api/.* [45]\d\d$`:                               "Daytona's file lists no error replies",
	`^GET /toolbox/files/download (206|416)$`:              "Daytona's file omits ranges",
	`^\w+ /toolbox/files.* 40[034]$`:                       "the recorded daemon's file errors have no body",
	`^\w+ /toolbox/.* (401|502)$|/process/execute 40[04]$`: "the answer is the proxy's, not the daemon's",
}

var (
	specs     map[string]*openapi3.T
	loadSpecs sync.Once
)

// checkedClient validates every request and reply, where the makers' files are at hand.
func checkedClient(t testing.TB, h habits) *http.Client {
	if h.unchecked || h.legacy || !haveMaterial() {
		return nil
	}
	return validating(t, func(problem string) { t.Error(problem) })
}

func validating(t testing.TB, report func(string)) *http.Client {
	loadSpecs.Do(func() {
		specs = map[string]*openapi3.T{}
		for name, file := range map[string]string{"e2b": "e2b-spec/openapi.yml", "envd": "e2b-spec/envd.yaml", "/api": "daytona-spec/api.json"} {
			specs[name] = Must(openapi3.NewLoader().LoadFromFile(material(t, file)))(t)
		}
		var swagger openapi2.T
		OK(t, json.Unmarshal(Must(os.ReadFile(material(t, "daytona-spec/toolbox.json")))(t), &swagger))
		specs["/toolbox"] = Must(openapi2conv.ToV3(&swagger))(t)
	})
	return &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		input, name := route(r)
		if input.Route != nil {
			if err := openapi3filter.ValidateRequest(r.Context(), input); err != nil {
				report("request " + name + ": " + err.Error())
			}
		}
		resp, err := http.DefaultTransport.RoundTrip(r)
		if err != nil || resp.Header.Get(injected) != "" {
			return resp, err
		}
		name += " " + resp.Status[:3]
		for pattern := range drift {
			if regexp.MustCompile(pattern).MatchString(name) {
				return resp, nil
			}
		}
		if input.Route == nil {
			report(name + " is in no OpenAPI file")
			return resp, nil
		}
		output := &openapi3filter.ResponseValidationInput{
			RequestValidationInput: input, Status: resp.StatusCode, Header: resp.Header,
			Options: &openapi3filter.Options{IncludeResponseStatus: true, ExcludeResponseBody: true},
		}
		if download := r.Header.Get("Accept-Encoding") == "identity" && resp.StatusCode == http.StatusOK; !download {
			body, err := io.ReadAll(resp.Body)
			_ = resp.Body.Close()
			if err != nil {
				return nil, err
			}
			resp.Body = io.NopCloser(bytes.NewReader(body))
			output.Options.ExcludeResponseBody = false
			output.SetBodyBytes(body)
		}
		if err := openapi3filter.ValidateResponse(r.Context(), output); err != nil {
			report("reply " + name + ": " + err.Error())
		}
		return resp, nil
	})}
}

var (
	toolboxPrefix = regexp.MustCompile(`^/toolbox/[^/]+`)
	pathParameter = regexp.MustCompile(`\{(\w+)\}`)
)

func route(r *http.Request) (input *openapi3filter.RequestValidationInput, name string) {
	path := toolboxPrefix.ReplaceAllString(r.URL.Path, "/toolbox")
	spec := "e2b"
	switch {
	case strings.HasPrefix(path, "/api/"), strings.HasPrefix(path, "/toolbox/"):
		spec = "/" + strings.Split(path, "/")[1]
	case r.Header.Get("E2b-Sandbox-Id") != "":
		spec = "envd"
	case r.Method == http.MethodPost:
		path = strings.TrimPrefix(path, "/v2")
	}
	input = &openapi3filter.RequestValidationInput{Request: r.Clone(r.Context()), Options: &openapi3filter.Options{
		AuthenticationFunc:  openapi3filter.NoopAuthenticationFunc,
		SkipSettingDefaults: true,
		ExcludeRequestBody:  r.Body != nil && r.GetBody == nil,
	}}
	input.Request.Body = http.NoBody
	if r.GetBody != nil {
		input.Request.Body, _ = r.GetBody()
	}
	for _, template := range specs[spec].Paths.InMatchingOrder() {
		item := specs[spec].Paths.Value(template)
		if strings.Count(template, "/") != strings.Count(strings.TrimPrefix(path, spec), "/") ||
			item.GetOperation(r.Method) == nil {
			continue
		}
		pattern := regexp.MustCompile("^" + pathParameter.ReplaceAllString(template, "(?P<$1>[^/]+)") + "$")
		if values := pattern.FindStringSubmatch(strings.TrimPrefix(path, spec)); values != nil {
			input.Route = &routers.Route{
				Spec:      specs[spec],
				Path:      template,
				PathItem:  item,
				Method:    r.Method,
				Operation: item.GetOperation(r.Method),
			}
			input.PathParams = map[string]string{}
			for i, parameter := range pattern.SubexpNames() {
				input.PathParams[parameter] = values[i]
			}
			break
		}
	}
	return input, r.Method + " " + path
}

func TestTheOpenAPICheckCanFail(t *testing.T) {
	material(t, "")
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		var problems string
		client := validating(t, func(problem string) { problems += problem })
		fault := httpfault.Fault{Status: 200, Header: http.Header{"Content-Type": {"application/json"}}, Body: "{}"}
		s.faults.Inject(fault)
		resp := Must(
			//nolint:bodyclose // closed on the next line
			client.Post(s.url+s.createPath, "application/json", strings.NewReader(`{"timeout":"soon","cpu":"many"}`)),
		)(t)
		OK(t, resp.Body.Close())
		Contains(t, problems, "request POST", "reply POST")
	})
}
