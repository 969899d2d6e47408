find_package(lamina QUIET)
find_package(lamina QUIET)
expect(lamina_FOUND AND TARGET lamina::lamina)
