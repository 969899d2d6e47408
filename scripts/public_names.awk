# Reads Clang's dump of the syntax tree of lamina.hpp, and prints a line for each name that a user can
# reach: header, qualified name, "documented" or "undocumented", and type, separated by tabs.
#
# A node's depth is its indentation. `scope[depth]` names the namespace or class that a node opens, and
# is empty for any other node, so nothing inside a function or an instantiation is taken.

# The name that follows a declaration's location and flags.
function declared_name(text) {
  sub(/^[^>]*>+ [^ ]+ /, "", text)
  while (sub(/^(used|referenced|constexpr|consteval|friend[a-z_]*|class|struct|union) /, "", text)) {}
  sub(/ '.*/, "", text)
  if (text !~ /^operator/) sub(/[ <].*/, "", text)
  return text
}

function quoted_type(text) {
  return match(text, /'[^']*'/) ? substr(text, RSTART + 1, RLENGTH - 2) : ""
}

function record(depth, owner, name, type) {
  entry[depth] = ++count
  if (scope[depth - 1] == "") entry[depth - 1] = count  # its template may hold the comment
  owners[count] = owner
  names[count] = name
  headers[count] = header
  types[count] = type
}

function open_scope(depth, name, access) {
  scope[depth] = name
  is_public[depth] = access
}

# A base is written as its source spells it, so it is looked for from the class outwards.
function find_class(spelling, from) {
  for (; from != ""; sub(/(^|::)[^:]*$/, "", from))
    if ((from "::" spelling) in classes) return from "::" spelling
  return spelling
}

function reach(name, bases, base, n) {
  if (name in reached) return
  reached[name] = 1
  n = split(bases_of[name], bases, " ")
  for (base = 1; base <= n; ++base) reach(find_class(bases[base], name))
}

/^Dumping / { next }

{
  match($0, /^[| `-]*/)
  depth = RLENGTH / 2
  node = substr($0, RLENGTH + 1)
  kind = node
  sub(/ .*/, "", kind)

  # A location names its file only when that changes.
  places = node
  sub(/'.*/, "", places)
  while (match(places, /lamina\/[a-z0-9_\/]+\.hpp/)) {
    header = substr(places, RSTART + 7, RLENGTH - 7)
    places = substr(places, RSTART + RLENGTH)
  }

  scope[depth] = entry[depth] = wrapper[depth] = ""
  if (depth == 0) {
    if (kind == "NamespaceDecl" && declared_name(node) == "lamina") open_scope(0, "lamina", 1)
    next
  }

  # A template or a friend declaration wraps the declaration that matters.
  parent = depth - 1
  if (kind == "FullComment") {
    if (entry[parent]) documented[owners[entry[parent]], names[entry[parent]]] = 1
    next
  }
  if (wrapper[parent] != "") {
    if (kind !~ /Decl$/ || kind ~ /ParmDecl$/) next
    is_friend = wrapper[parent] == "friend"
    wrapper[parent] = ""
    if (is_friend && kind !~ /^Function/) next
    while (scope[parent] == "") --parent
  } else {
    is_friend = 0
  }
  owner = scope[parent]
  if (owner == "") next

  if (kind == "AccessSpecDecl") is_public[parent] = $NF == "public"
  if (kind == "public") {
    base = quoted_type(node)
    sub(/<.*/, "", base)
    bases_of[owner] = bases_of[owner] " " base
  }
  if (kind == "FriendDecl") wrapper[depth] = "friend"
  if (kind !~ /Decl$/ || node ~ /^[^']*> [^ ]+ implicit / || node ~ / (delete|default)( |$)/) next
  if (kind ~ /^(Class|Function|TypeAlias|Var)TemplateDecl$/) {
    if (is_friend || is_public[parent]) wrapper[depth] = is_friend ? "friend" : "template"
    next
  }
  # A friend that was declared before, or what is defined outside its scope, belongs elsewhere.
  if (is_friend ? node ~ / prev 0x/ : !is_public[parent] || node ~ / parent 0x/) next

  name = declared_name(node)
  if (kind == "NamespaceDecl") {
    open_scope(depth, node ~ / inline( |$)/ ? owner : owner "::" name, 1)
    namespaces[scope[depth]] = 1
  } else if (kind ~ /^(CXXRecord|ClassTemplate(Partial)?Specialization|Enum)Decl$/) {
    if (kind != "EnumDecl" && node !~ / definition/) next
    record(depth, owner, name, kind == "EnumDecl" ? "enum" : "class")
    open_scope(depth, owner "::" name, kind == "EnumDecl" || node !~ / class /)
    classes[scope[depth]] = 1
  } else if (kind ~ /^(Function|CXX(Method|Constructor|Conversion)|Field|Var|TypeAlias)Decl$/) {
    record(depth, owner, name, quoted_type(node))
  } else if (kind ~ /^(Concept|EnumConstant|Using)Decl$/) {
    record(depth, owner, name, kind == "ConceptDecl" ? "concept" : "")
  }
}

END {
  reached["lamina"] = 1
  for (name in namespaces) if (name !~ /::detail/) reached[name] = 1
  for (i = 1; i <= count; ++i) {
    name = owners[i] "::" names[i]
    if (owners[i] in reached && name in classes) reach(name)
  }
  for (i = 1; i <= count; ++i) {
    if (!(owners[i] in reached)) continue
    line = headers[i] "\t" owners[i] "::" names[i] "\t"
    line = line ((owners[i], names[i]) in documented ? "documented" : "undocumented") "\t" types[i]
    if (!seen[line]++) print line
  }
}
