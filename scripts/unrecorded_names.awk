# Reads the files of tests/api/ and then, from standard input, the output of public_names.awk. Prints
# the names that those files lack, and those in a namespace that have no comment. Operators and
# constructors are not looked for, as they have no word of their own.

function complain(problem) {
  if (!said[$2, problem]++) print $1 ": " $2 " " problem
  failed = 1
}

function is_used(name, class, file) {
  for (file in files)
    if ((file, name) in words && (class == "" || (file, class) in words)) return 1
  return 0
}

FILENAME ~ /pp$/ {
  files[FILENAME] = 1
  sub(/\/\/.*/, "")
  gsub(/"[^"]*"/, "")
  for (n = split($0, found, /[^A-Za-z0-9_]+/); n > 0; --n) words[FILENAME, found[n]] = 1
  next
}

{
  ++names
  split($0, fields, "\t")
  path = fields[2]
  sub(/^lamina::(concepts::)?/, "", path)
  if (path !~ /::/ && fields[3] == "undocumented") complain("has no /// comment")
  if (path ~ /(^|::)operator[^a-z_]/) next
  n = split(path, parts, "::")
  if (parts[n] == parts[n - 1]) next
  if (!is_used(parts[n], parts[1] == "detail" ? "" : parts[1])) complain("is not used in tests/api/")
}

END {
  if (names == 0) print "Found no public names."
  exit failed || names == 0
}
