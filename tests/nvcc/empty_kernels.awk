# Reads PTX, and fails if a kernel stores nothing that outlasts it, itself or through a call.
# That is what nvcc makes of a kernel that reaches a host function, at times without a warning.

function stores(routine,    count, callees, i) {
  if (routine in storing) return 1
  if (routine in visited) return 0
  visited[routine] = 1
  count = split(calls[routine], callees, " ")
  for (i = 1; i <= count; ++i)
    if (stores(callees[i])) return 1
  return 0
}

# The name is the last word that is not in parentheses.
/^[.a-z ]*\.(entry|func) / {
  name = $0
  gsub(/\([^)]*\)?|;/, "", name)
  current = FILENAME ":" words[split(name, words, " ")]
  # CUB starts its EmptyKernel to learn the version of the PTX.
  if (/\.entry / && name !~ /^[.a-z ]*_ZN3cub.*11EmptyKernel/) kernels[current] = 1
  next
}

{ operation = $1 ~ /^@/ ? $2 : $1 }
operation ~ /^(st|atom|red)\./ && operation !~ /\.(param|local|shared)/ { storing[current] = 1 }

# A call may take several lines.
operation ~ /^call(\.|$)/ { in_call = 1 }
in_call {
  for (field = 1; field <= NF; ++field) {
    word = $field
    gsub(/[,;()]/, "", word)
    calls[current] = calls[current] " " FILENAME ":" word
  }
  if (/;/) in_call = 0
}

END {
  for (kernel in kernels) {
    split("", visited)
    ++total
    if (!stores(kernel)) {
      print "stores nothing: " kernel
      ++empty
    }
  }
  printf "%d kernels, %d empty\n", total, empty
  exit (total == 0 || empty > 0)
}
