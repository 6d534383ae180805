# cudainfo completion for bash, format 1
_cudainfo() {
    local answer
    mapfile -t answer < <("${1/#\~\//$HOME/}" completion bash -- "${COMP_LINE:0:COMP_POINT}" "$2" 2>/dev/null)
    case ${answer[0]-} in
        files) compopt -o default ;;
        command) mapfile -t COMPREPLY < <(compgen -c -- "$2"); compopt -o default ;;
        words) COMPREPLY=("${answer[@]:1}"); compopt -o nospace ;;
    esac
}
complete -F _cudainfo cudainfo
