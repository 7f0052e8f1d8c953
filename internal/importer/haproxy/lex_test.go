package haproxy

import (
	"slices"
	"testing"

	"golang.org/x/crypto/bcrypt"
)

func TestWords(t *testing.T) {
	env := func(name string) (string, bool) {
		value, ok := map[string]string{"A": "x y", "EMPTY": ""}[name]
		return value, ok
	}
	for line, want := range map[string][]string{
		"\ta  b#c":                      {"a", "b"},
		`a\ b \#c \\ \' \" \x41\t\r\n`:  {"a b", "#c", `\`, "'", `"`, "A\t\r\n"},
		`"a 'b' #c"' "d" \n $A'\ e`:     {`a 'b' #c "d" \n $A e`},
		`^a\.b\$ "\$" "" ''`:            {`^a\.b\$`, "$", "", ""},
		`$A "$A" "<${A}>" "${A[*]}"`:    {"$A", "x y", "<x y>", "x", "y"},
		`"${B-1 2}" "${EMPTY-3}" "$B."`: {"1 2", "", "."},
	} {
		l := lexer{env: env}
		if err := l.split(line); err != nil || !slices.Equal(l.words, want) {
			t.Errorf("%s: got %q, %v; want %q", line, l.words, err, want)
		}
	}
}

func TestHashIsBcrypt(t *testing.T) {
	hash := hashPassword("pass wörd", "alice")
	if err := bcrypt.CompareHashAndPassword([]byte(hash), []byte("pass wörd")); err != nil {
		t.Error(err)
	}
	if hash != hashPassword("pass wörd", "alice") || hash == hashPassword("pass wörd", "bob") {
		t.Error("the salt must follow from the login")
	}
}
